import hashlib
import json
import struct

import dpkt
import numpy as np
import pytest
from PIL import Image

from experiments.radar import crops, recording
from experiments.radar.run import LABELS, Settings, prepare


@pytest.fixture
def harbour():
    """A coast, and vessels of 200 and 60 cells close together."""
    frame = np.zeros((200, 160), np.uint8)
    frame[:, :20] = frame[40:60, 40:50] = frame[44:54, 56:62] = 200
    return frame


def packets(angles, identifier):
    """The Ethernet frames of one datagram, whose spokes each start with the cells 1, 2."""
    spokes = b"".join(struct.pack("<8xH14xB511x", angle, 0x21) for angle in angles)
    datagram = struct.pack("!4H8x", 1, 2, 16 + len(spokes), 1) + spokes
    for start in range(0, len(datagram), 1480):
        part, more = datagram[start : start + 1480], start + 1480 < len(datagram)
        flags = more << 13 | start // 8
        header = struct.pack("!BxHHHBB10x", 0x45, 20 + len(part), identifier, flags, 1, 17)
        yield bytes(12) + b"\x08\x00" + header + part


def write_capture(path, frames):
    with path.open("wb") as file:
        dpkt.pcap.Writer(file, snaplen=2000).writepkts((0, frame) for frame in frames)
    return path


def test_the_public_capture_decodes_to_the_reference_scans(data):
    """The checksum is that of the scans in which the vessels were labelled."""
    scans = recording.read([data / "radar" / "halo_and_0183.pcap"])
    assert (scans.shape, scans.dtype) == ((4, 2048, 1024), np.uint8)
    reference = "2307270029cd26f6daa2f0871ca1e76721e95158c2aeffa20ca2203dc6b1c74a"
    assert hashlib.sha256(scans.tobytes()).hexdigest() == reference


def test_a_missing_recording_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("LDPJAX_DATA", str(tmp_path))
    with pytest.raises(ValueError, match=r"experiments\.fetch"):
        prepare(Settings())


def test_each_vessel_keeps_its_labelled_cells_and_no_others(data, monkeypatch):
    monkeypatch.setenv("LDPJAX_DATA", str(data))
    table, scan = prepare(Settings())
    targets = json.loads(LABELS.read_text())["targets"]
    areas = [area for target in targets for area in target["cells"].values()]
    assert table.n[table.vessel].values.tolist() == areas
    assert (scan.cells[:, :6] == crops.Cell.LAND).all()
    assert "model-labelled" in scan.credit


def test_fragments_may_be_reordered_or_lost(tmp_path):
    first, lost, wrapped, late = (
        list(packets(range(start, start + 64, 2), i))
        for start, i in ((3968, 1), (64, 2), (0, 2), (4032, 3))
    )
    path = write_capture(tmp_path / "a.pcap", first[::-1] + lost[:3] + lost[4:] + wrapped + late)
    expected = np.zeros((2, 2048, 1024), np.uint8)
    expected[0, 1984:, :2] = expected[1, :32, :2] = 1, 2
    np.testing.assert_array_equal(recording.read([path]), expected)


def test_arrays_and_images_give_the_same_frames(tmp_path, harbour):
    np.savez(tmp_path / "one.npz", anything=harbour)
    np.savez(tmp_path / "two.npz", frames=[harbour] * 2, times=[0, 1])
    picture = Image.fromarray(harbour)
    picture.convert("RGB").save(tmp_path / "colour.png")
    picture.save(tmp_path / "pages.tif", save_all=True, append_images=[picture])
    np.testing.assert_allclose(recording.read(sorted(tmp_path.iterdir())), [harbour] * 6)


@pytest.mark.parametrize("units", [np.uint8, np.bool_, lambda frame: frame / 5 - 90])
def test_unlabelled_frames_in_any_units(tmp_path, harbour, units):
    np.savez(path := tmp_path / "mine.npz", units(harbour))
    table, scan = prepare(Settings(frames=[path]))
    assert table.n.values.tolist() == [200, 60, 0]
    assert table.vessel.values.tolist() == [True, True, False]
    assert np.bincount(table.cells[0].values.ravel())[1:].tolist() == [7 * 64, 60, 200]
    assert scan.credit == "Recording: mine.npz"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.eye(3), "b": np.eye(3)}, "named 'frames'"),
        ({"frames": np.ones(5)}, "one frame or a stack"),
        ({"frames": np.full((99, 99), np.nan)}, "finite real"),
        ({"frames": np.zeros((99, 99))}, "no echo"),
        ({"frames": np.pad(np.ones((8, 8)), 10)}, "open water"),
    ],
)
def test_unusable_frames(tmp_path, arrays, message):
    np.savez(path := tmp_path / "mine.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        prepare(Settings(frames=[path]))


@pytest.mark.parametrize("name", ["a.pcap", "a.npz", "a.png"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 and then no radar video at all"])
def test_damaged_files_are_named(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        recording.read([path])


def test_a_capture_of_other_traffic(tmp_path):
    with pytest.raises(ValueError, match="no Navico HALO video"):
        recording.read([write_capture(tmp_path / "a.pcap", packets([0], 1))])


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ({"0": [40, 60]}, "must be like"),
        ({}, "at least one vessel"),
        ({"1": [40, 60, 40, 50]}, "lies outside"),
        ({"0": [40, 60, 0, 20]}, "holds no echo"),
    ],
)
def test_bad_labels(tmp_path, harbour, boxes, message):
    np.savez(frames := tmp_path / "mine.npz", harbour)
    water = [{"id": "W", "box": [100, 164, 90, 154]}]
    labels = tmp_path / "labels.json"
    labels.write_text(json.dumps({"targets": [{"id": "T", "boxes": boxes}], "water": water}))
    with pytest.raises(ValueError, match=message):
        prepare(Settings(frames=[frames], labels=[labels]))
