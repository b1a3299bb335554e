from xml.sax.saxutils import quoteattr

import pytest
from episodes import SIGNAL_TYPE, record_signal_logs, run_episode
from hypothesis import given
from hypothesis import strategies as st
from scenarios import write_crossroads

import marl_traffic
from marl_traffic.envs.errors import InputError, TemporaryStorageError
from marl_traffic.envs.sumo.outputs import read_records

SIGNAL_LOG = '<tlsStates>\n    <tlsState time="0.00" id="{}" state="Gr"/>\n</tlsStates>\n'


def write_crossroads_with_signal_id(directory, signal_id):
    sumocfg = write_crossroads(directory, centre=f'{SIGNAL_TYPE} tl="PLACEHOLDER"')
    network_file = directory / "town.net.xml"
    network_file.write_text(network_file.read_text().replace('"PLACEHOLDER"', quoteattr(signal_id)), encoding="utf-8")
    return sumocfg


def test_special_characters_in_a_signal_id_are_preserved(tmp_path):
    signal_id = "Köln/交差点#1.a<b>&amp;$x^$[red] \"quoted\" 'too'"
    sumocfg = write_crossroads_with_signal_id(tmp_path, signal_id)
    assert marl_traffic.inspect(sumocfg, picture=tmp_path / "map.png").to_json()["signals"][0]["id"] == signal_id
    assert list(record_signal_logs(sumocfg)) == [signal_id]
    assert run_episode(sumocfg, "actuated").trip_metrics.delay_s != run_episode(sumocfg, "fixed").trip_metrics.delay_s


def test_signal_id_that_imitates_an_attribute_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Rename the signal"):
        marl_traffic.make_env(write_crossroads_with_signal_id(tmp_path, 'a" state="r'))


@given(signal_id=st.text("a\"'<>&/ é;"))
def test_unescaped_ids_are_read_back(tmp_path_factory, signal_id):
    path = tmp_path_factory.getbasetemp() / "signal-log.xml"
    path.write_text(SIGNAL_LOG.format(signal_id), encoding="utf-8")
    assert list(read_records(path, "tlsState")) == [("tlsState", {"time": "0.00", "id": signal_id, "state": "Gr"})]


def test_every_truncation_of_an_output_is_detected(tmp_path):
    content, path = SIGNAL_LOG.format("C").rstrip(), tmp_path / "log.xml"
    for length in range(len(content)):
        path.write_text(content[:length])
        with pytest.raises(TemporaryStorageError, match=r"incomplete.*TMPDIR"):
            list(read_records(path, "tlsState"))
