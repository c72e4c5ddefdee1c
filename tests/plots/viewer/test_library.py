from plotly.offline import get_plotlyjs

from slca_sim.plots.viewer.library import core_of


def test_only_the_core_of_plotly_is_kept_with_its_licences():
    bundle = get_plotlyjs()
    core = core_of(bundle)
    assert len(core) < len(bundle) / 3
    assert 'name:"scatter"' in core
    assert 'name:"surface"' in bundle
    assert 'name:"surface"' not in core
    assert "Licensed under the MIT license" in core[:200]
    assert "Bundled license information" in core


def test_a_bundle_of_another_layout_is_kept_whole():
    for known, unknown in [(".register([", ".enrol(["), ("});var ", "});let ")]:
        bundle = get_plotlyjs().replace(known, unknown)
        assert len(core_of(bundle)) == len(bundle)
