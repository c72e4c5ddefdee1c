"""Image files and folders of them."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from slca_sim.data.loading import load_data, load_images, open_data
from slca_sim.errors import FileContentError, ResourceError, SlcaWarning
from tests.support.image_files import png_bytes, random_levels, save, save_stack

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=6)


def assert_pixels(actual, expected):
    assert actual.dtype == np.float32 and actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-7)  # one level of 16 bits is 1.5e-5


@pytest.mark.parametrize(
    ("kind", "depth"), [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (4, 8), (4, 16), (6, 8), (6, 16)]
)
@SEEDED
@given(rows=st.integers(1, 11), columns=st.integers(2, 11), interlaced=st.booleans(), keyed=st.booleans())
def test_png_of_every_kind(tmp_path_factory, kind, depth, rows, columns, interlaced, keyed):
    levels = random_levels((rows, columns, {0: 1, 2: 3, 4: 2, 6: 4}[kind]), depth, seed=rows)
    levels[0, :2] = [[0], [1]] if depth == 1 else [[1], [2]]
    expected = levels / (2**depth - 1)
    chunks = {}
    if kind >= 4:
        expected = expected[..., :-1] * expected[..., -1:]
    elif keyed:
        chunks["tRNS"] = levels[0, 0].astype(">u2").tobytes()
        expected[(levels == levels[0, 0]).all(axis=-1)] = 0
    path = tmp_path_factory.getbasetemp() / "a.png"
    path.write_bytes(png_bytes(levels, depth, kind, interlaced=interlaced, **chunks))
    assert_pixels(load_data(path), [expected if kind in (2, 6) else expected[..., 0]])


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_palettes(tmp_path, depth):
    places = random_levels((5, 7, 1), depth)
    colours = random_levels((2**depth, 3))
    alpha = random_levels(2**depth)
    path = tmp_path / "a.png"
    path.write_bytes(png_bytes(places, depth, 3, PLTE=colours.tobytes(), tRNS=alpha.tobytes()))
    assert_pixels(load_data(path), [colours[places[..., 0]] / 255 * (alpha[places] / 255)])
    path.write_bytes(png_bytes(places, depth, 3, PLTE=alpha.repeat(3).tobytes()))
    assert_pixels(load_data(path), [alpha[places[..., 0]] / 255])


def test_black_ink_on_a_transparent_ground_warns(tmp_path):
    save(tmp_path / "a.png", random_levels((4, 4, 4)) * np.uint8([0, 0, 0, 1]))
    with pytest.warns(SlcaWarning, match="all zeros"):
        load_data(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("height", "error"), [(6, FileContentError), (10**6, FileContentError), (2**30, ResourceError)]
)
def test_a_png_that_claims_more_rows_than_it_has(tmp_path, height, error):
    (tmp_path / "a.png").write_bytes(png_bytes(random_levels((5, 7, 1)), 8, 0, height=height))
    with pytest.raises(error, match="claims"):
        load_data(tmp_path / "a.png")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation):
    stored = Image.fromarray(random_levels((3, 5, 3)))
    exif = stored.getexif()
    exif[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored)) / 255
    for name, options in {"a.png": {}, "a.tif": {}, "lzw.tif": {"compression": "tiff_lzw"}}.items():
        stored.save(tmp_path / name, exif=exif, **options)
        assert_pixels(load_data(tmp_path / name), [upright])
    stored.save(tmp_path / "a.JPG", exif=exif)
    with Image.open(tmp_path / "a.JPG") as lossy:
        assert_pixels(load_data(tmp_path / "a.JPG"), [np.asarray(ImageOps.exif_transpose(lossy)) / 255])


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i2", "u4", "f4", "f8"])
@pytest.mark.parametrize("layout", ["grey", "rgb", "planar"])
def test_tiff_stacks_of_every_depth(tmp_path, dtype, layout):
    stack = np.random.default_rng(0).uniform(-1 if "u" not in dtype else 0, 1, (5, 6, 7, 3))
    stack = stack[..., 0] if layout == "grey" else stack
    white = 1 if "f" in dtype else np.iinfo(dtype).max
    stack = (stack * white).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.TIF",
        np.moveaxis(stack, -1, 1) if layout == "planar" else stack,
        photometric="minisblack" if layout == "grey" else "rgb",
        planarconfig="separate" if layout == "planar" else None,
        compression="zlib" if layout == "rgb" else None,
    )
    assert_pixels(load_data(tmp_path / "a.TIF"), stack / white)
    assert_pixels(open_data(tmp_path / "a.TIF")[[4, 0]], stack[[4, 0]] / white)


@pytest.mark.parametrize("compression", ["lzw", "zstd", "png"])
def test_deep_colour_in_a_compressed_tiff(tmp_path, compression):
    stack = random_levels((2, 6, 7, 3), 16)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", compression=compression)
    assert_pixels(load_data(tmp_path / "a.tif"), stack / 65535)


def test_deep_colour_in_an_animated_png(tmp_path):
    stack = random_levels((3, 6, 7, 3), 16)
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(stack))
    assert_pixels(load_data(tmp_path / "a.png"), stack / 65535)
    assert_pixels(open_data(tmp_path / "a.png")[[2]], stack[[2]] / 65535)


def test_tiff_alpha_inversion_and_thumbnails(tmp_path):
    path = tmp_path / "a.tif"
    levels = random_levels((6, 7, 4), 16)
    tifffile.imwrite(path, levels, photometric="rgb", extrasamples=["unassalpha"])
    assert_pixels(load_data(path), [levels[..., :3] / 65535 * (levels[..., 3:] / 65535)])
    tifffile.imwrite(path, levels[..., 0], photometric="miniswhite")
    tifffile.imwrite(path, levels[:2, :2, 0], append=True, subfiletype=1)
    assert_pixels(load_data(path), [1 - levels[..., 0] / 65535])


def test_imagej_stacks_that_would_be_misread(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, random_levels((5, 2, 6, 7)), imagej=True, metadata={"axes": "TCYX"})
    with pytest.warns(SlcaWarning, match="5 frames x 2 channels"):
        assert load_data(path).shape == (10, 6, 7)
    for imagej in (True, False):
        tifffile.imwrite(path, random_levels((5, 6, 7)), imagej=imagej, truncate=True)
        with pytest.raises(FileContentError, match="claims 5 images but has 1"):
            load_data(path)


@pytest.mark.parametrize(
    ("name", "depth", "options"),
    [
        ("a.gif", 8, {}),
        ("a.png", 8, {}),
        ("a.tif", 8, {"compression": "packbits"}),
        ("a.tif", 8, {"compression": "tiff_lzw"}),
        ("a.tif", 16, {"compression": "tiff_lzw"}),
    ],
)
def test_every_frame_is_a_sample(tmp_path, name, depth, options):
    stack = random_levels((4, 6, 7), depth)
    save_stack(tmp_path / name, stack, **options)
    assert_pixels(load_data(tmp_path / name), stack / (2**depth - 1))


def test_a_gif_whose_first_frame_alone_is_grey(tmp_path):
    stack = np.uint8([[[[9, 9, 9]] * 2], [[[255, 0, 0], [0, 51, 0]]]])
    save_stack(tmp_path / "a.gif", stack)
    assert_pixels(load_data(tmp_path / "a.gif"), stack / 255)


def test_other_formats(tmp_path):
    colour = random_levels((4, 5, 3))
    deep = random_levels((4, 5, 3), 16).astype(">u2")
    for name in ("a.bmp", "a.ppm", "a.webp"):
        save(tmp_path / name, colour, lossless=True)
        assert_pixels(load_data(tmp_path / name), [colour / 255])
    for name in ("a.pbm", "a.tif"):
        save(tmp_path / name, colour[..., 0] > 127)
        assert_pixels(load_data(tmp_path / name), [colour[..., 0] > 127])
    (tmp_path / "a.pgm").write_bytes(b"P5 5 4 65535\n" + deep[..., 0].tobytes())
    assert_pixels(load_data(tmp_path / "a.pgm"), [deep[..., 0] / 65535])
    (tmp_path / "a.ppm").write_bytes(b"P6 5 4 65535\n" + deep.tobytes())
    with pytest.raises(FileContentError, match="16-bit colour"):
        load_data(tmp_path / "a.ppm")


def test_a_folder_is_in_natural_order_without_strays(tmp_path):
    for level, name in enumerate(["img1.png", "IMG2.PNG", "img10.bmp", "img100.TIFF"]):
        save(tmp_path / name, np.full((2, 3), level, np.uint8))
    for stray in (".DS_Store", "._img1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_bytes(b"\0\5\x16\7")
    save(tmp_path / ".ipynb_checkpoints" / "img1.png", random_levels((2, 3)))
    x, labels = load_data(tmp_path, labels=True)
    assert (x[:, 0, 0] * 255).round().tolist() == [0, 1, 2, 3] and labels is None


@pytest.mark.parametrize(
    ("classes", "expected"), [(["2", "10"], [2, 2, 10, 10]), (["cat", "dog"], ["cat", "cat", "dog", "dog"])]
)
def test_sub_folders_are_classes(tmp_path, monkeypatch, classes, expected):
    for level, name in enumerate(classes):
        for file in ("a.png", "b.png"):
            save(tmp_path / "train" / name / file, np.full((2, 2), 255 * level, np.uint8))
    monkeypatch.chdir(tmp_path / "train")
    for source in (".", "../train/", tmp_path / "train"):
        x, labels = load_data(source, labels=True)
        assert x[:, 0, 0].tolist() == [0, 0, 1, 1] and labels.tolist() == expected
    with pytest.raises(FileContentError, match="two levels down"):
        load_data(tmp_path)


def test_grey_among_colour_and_unequal_sizes(tmp_path):
    save(tmp_path / "1.png", np.full((2, 3), 51, np.uint8))
    save(tmp_path / "2.png", np.full((2, 3, 3), [255, 0, 0], np.uint8))
    assert_pixels(load_data(tmp_path)[:, 0, 0], [[0.2, 0.2, 0.2], [1, 0, 0]])
    assert_pixels(load_data(tmp_path, grey=True)[:, 0, 0], [0.2, 0.299])
    save(tmp_path / "3.png", random_levels((4, 4)))
    with pytest.raises(FileContentError, match=r"3.png: has shape \(4, 4\), but 2.png has \(2, 3, 3\)"):
        load_data(tmp_path)
    assert [picture.shape for picture in load_images(tmp_path)] == [(2, 3), (2, 3, 3), (4, 4)]
    assert [picture.shape for picture in load_images(tmp_path, grey=True)] == [(2, 3), (2, 3), (4, 4)]


def test_a_folder_is_decoded_only_as_far_as_it_is_read(tmp_path):
    stack = random_levels((3, 20, 20))
    for number, levels in enumerate(stack):
        save(tmp_path / f"{number}.png", levels)
    (tmp_path / "1.png").write_bytes((tmp_path / "1.png").read_bytes()[:200])
    rows = open_data(tmp_path)
    assert_pixels(rows[[2, 0, 2]], stack[[2, 0, 2]] / 255)
    with pytest.raises(FileContentError, match="1.png: is truncated"):
        rows[1]


def test_folders_that_would_lose_images_say_so(tmp_path):
    with pytest.raises(FileContentError, match="has no images"):
        load_data(tmp_path)
    save(tmp_path / "a.png", random_levels((2, 2)))
    (tmp_path / "b.HEIC").write_bytes(b"photo")
    with pytest.warns(SlcaWarning, match="b.HEIC"):
        load_data(tmp_path)
    (tmp_path / "b.HEIC").unlink()
    save(tmp_path / "cats" / "a.png", random_levels((2, 2)))
    with pytest.warns(SlcaWarning, match="not the 1 in its sub-folders"):
        load_data(tmp_path)
