"""A model."""

from collections.abc import Mapping

from slca_sim.cli.describe.description import Description, Facts, Row, brief
from slca_sim.model.geometry import crossed
from slca_sim.model.hierarchy import PLACEMENT, Hierarchy, Model
from slca_sim.model.layers import BaseLayer, ConvLayer
from slca_sim.model.link import Link
from slca_sim.text_tables import table


def describe_model(model: Model) -> Description:
    return Description(model_facts(model), table(_rows(model)))


def model_facts(model: Model) -> Facts:
    facts: Facts = {"kind": "model", "layers": [_layer_facts(layer) for layer in model.layers]}
    if isinstance(model, Hierarchy):
        facts["links"] = [_link_facts(link) for link in model.links]
        facts["decoder_shapes"] = [None if decoder is None else decoder.shape for decoder in model.decoders]
        facts["info"] = model.info
    return facts


def _link_facts(link: Link) -> Facts:
    settings = {name: value for name, value in vars(link).items() if name != "projection"}
    return settings | {"projection_shape": None if link.projection is None else link.projection.shape}


def _layer_facts(layer: BaseLayer) -> Facts:
    geometry = {name: getattr(layer, name) for name in (*PLACEMENT, "dims")} if isinstance(layer, ConvLayer) else {}
    return {
        "kind": "conv" if geometry else "dense",
        "atom_shape": layer.basis.shape[2:],
        "groups": layer.groups,
        "members": layer.members,
        "group_sizes": layer.group_sizes,
        "lam": layer.lam,
        "tau": layer.tau,
        "threshold": str(layer.threshold),
        "own_lateral": layer.lateral is not None,
        "dtype": layer.dtype,
        **geometry,
        "preprocessing": repr(layer.preprocessing) if layer.preprocessing else None,
        "info": layer.info,
    }


def _rows(model: Model) -> list[Row]:
    if not isinstance(model, Hierarchy):
        return [("model", repr(model)), *_notes(model.info)]
    lowest, *upper = model.layers
    rows = [("layer 0", repr(lowest))]
    for index, (link, layer) in enumerate(zip(model.links, upper, strict=True), 1):
        rows += [("link", repr(link)), (f"layer {index}", repr(layer))]
    for index, decoder in enumerate(model.decoders):
        if decoder is not None:
            rows.append(("decoder", f"from layer {index} to samples of {crossed(decoder.shape[2:])}"))
    return rows + _notes(model.info or lowest.info)


def _notes(info: Mapping[str, object]) -> list[Row]:
    return [(str(key), note) for key, value in info.items() if (note := brief(value))]
