"""Data sets that are known by name: two are shipped, and two are downloaded once."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from slca_sim.checks import choice
from slca_sim.data import image_folders
from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import idx, npz
from slca_sim.errors import ArgumentError, FileContentError, FileError, MissingFileError
from slca_sim.storage.files import FilePath

SHIPPED = Path(__file__).parent / "shipped"
PHOTOS = SHIPPED / "photos"
PARTS = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Remote:
    """Where a data set is published. For each file: the checksum of the download, and `fingerprint` of its values.

    The second tells data sets apart on disk, where their files have the same names and may have been repacked.
    """

    url: str
    checksums: dict[str, tuple[str, str]]


REMOTES = {
    "mnist": Remote(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": ("md5:f68b3c2dcbeaaa9fbdd348bbdeb94873", "741c988805d008ac"),
            "train-labels-idx1-ubyte.gz": ("md5:d53e105ee54ea40749a09fcbcd1e9432", "1feba77c54802fa5"),
            "t10k-images-idx3-ubyte.gz": ("md5:9fb629c4189551a2d022fa330f9573f3", "6d87418db22cc802"),
            "t10k-labels-idx1-ubyte.gz": ("md5:ec29112dd5afa0611ce80d1b7f02629c", "ddeff807876a9661"),
        },
    ),
    "fashion-mnist": Remote(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": ("md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d", "2e487a6c89124f78"),
            "train-labels-idx1-ubyte.gz": ("md5:25c81989df183df01b3e8a0aad5dffbe", "657fbd221bfc9f41"),
            "t10k-images-idx3-ubyte.gz": ("md5:bef4ecab320f06d8554ea6380940ec79", "c867c93ff9536059"),
            "t10k-labels-idx1-ubyte.gz": ("md5:bb300cfdad3c16e7a12a480ee83cd310", "3d0e6c6ea990b53b"),
        },
    ),
}


def list_datasets() -> dict[str, str]:
    """Each name that `load_data` knows, with a line about it."""
    return {
        "digits": "5,000 MNIST training digits, 28x28, with labels (shipped)",
        "photos": "8 grey photographs, cropped to 300x451 (shipped)",
        "mnist": "60,000 digits, 28x28, with labels; mnist:test has 10,000 more (downloaded once)",
        "fashion-mnist": "60,000 garments, 28x28, with labels; fashion-mnist:test has 10,000 more (downloaded once)",
    }


def read(name: str, part: str | None, folder: FilePath | None) -> Contents:
    """The data set called `name`."""
    if name in REMOTES:
        return _read_remote(name, part, folder)
    if part is not None:
        raise ArgumentError(f"{name}:{part}: {name} has no parts; write {name} alone")
    if name == "digits":
        return replace(npz.read(Request(SHIPPED / "digits.npz", "images")), white=idx.WHITE)
    return Contents(_cropped_photos())


def _cropped_photos() -> np.ndarray:
    """Each is cut about its centre to the largest size that all have."""
    photos = image_folders.read_each(PHOTOS, grey=False)
    height, width = np.min([photo.shape for photo in photos], axis=0)
    crops = []
    for photo in photos:
        top = (photo.shape[0] - height) // 2
        left = (photo.shape[1] - width) // 2
        crops.append(photo[top : top + height, left : left + width])
    return np.stack(crops)


def holds_idx_set(folder: Path) -> bool:
    """Whether a folder has images under MNIST's file names."""
    return any(idx.find(folder, images) for images, _ in PARTS.values())


def read_idx_set(folder: Path, part: str | None) -> Contents:
    """One part of any data set that is laid out as MNIST is."""
    images, _ = _file_names(folder, part)
    path = idx.find(folder, images)
    if path is None:
        raise MissingFileError(f"{folder}: has no {images}. Choose the part with {folder}:train or {folder}:test")
    return idx.read(Request(path))


def fingerprint(values: np.ndarray) -> str:
    """A short checksum of an array's bytes."""
    return hashlib.sha256(values.data).hexdigest()[:16]


def _file_names(source: object, part: str | None) -> tuple[str, str]:
    return PARTS[choice(f"{source}: the part after the colon", "train" if part is None else part, PARTS)]


def _read_remote(name: str, part: str | None, folder: FilePath | None) -> Contents:
    files = _file_names(name, part)
    home = _home(name, folder)
    arrays = []
    for file in files:
        path = idx.find(home, file) or _download(name, file, files, home)
        arrays.append(np.asarray(idx.read_array(path)))
        _, published = REMOTES[name].checksums[file]
        if fingerprint(arrays[-1]) != published:
            raise FileContentError(
                f"{path}: is not the file that {name} publishes under that name. Keep each data set in a folder of "
                f"its own, such as {home / name if home.name != name else home}, or give this file's path to read it"
            )
    images, labels = arrays
    return Contents(images, labels.copy, idx.WHITE)


def _home(name: str, folder: FilePath | None) -> Path:
    """The folder that has the files, or else the one that they will be downloaded to."""
    given = folder or os.environ.get("SLCA_DATA")
    if given:
        root = Path(given).expanduser()
        torchvision = root / {"mnist": "MNIST"}.get(name, "FashionMNIST") / "raw"
        places = [root / name, torchvision, root]
    else:
        import pooch

        places = [Path(pooch.os_cache("slca_sim")) / name, Path(name)]
    return next((place for place in places if os.access(place, os.X_OK) and holds_idx_set(place)), places[0])


def _download(name: str, file: str, needed: tuple[str, str], home: Path) -> Path:
    import pooch
    import requests

    remote = REMOTES[name]
    checksum, _ = remote.checksums[file]
    try:
        home.mkdir(parents=True, exist_ok=True)
        # pooch moves the file into place only once it is whole and its checksum is right.
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        return Path(pooch.retrieve(remote.url + file, checksum, file, home, downloader=downloader))
    except requests.HTTPError as error:
        cause = f"the server answered {getattr(error.response, 'status_code', 'with an error')}"
    except requests.RequestException:
        cause = "the server can't be reached, or the connection broke"
    except ValueError:
        cause = "what arrived has the wrong checksum"
    except OSError as error:
        cause = f"{home} can't be written ({error.strerror or error})"
    raise FileError(
        f"{name}: {file} is not on this machine and could not be downloaded: {cause}. Get {' and '.join(needed)} "
        f"from {remote.url} and put them in {home}, or set SLCA_DATA to a folder that has them. "
        "The data set 'digits' needs no download"
    )
