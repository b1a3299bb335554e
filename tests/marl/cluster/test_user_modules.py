import importlib

from marl_traffic.cluster.user_modules import find_import_directories


def test_package_in_an_install_directory_of_any_name_is_not_sent(tmp_path, monkeypatch):
    for name in "installed_reward", "local_reward":
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").touch()
        monkeypatch.syspath_prepend(tmp_path / name)
        importlib.import_module(name)
    (tmp_path / "installed_reward/installed_reward-1.0.dist-info").mkdir()
    settings = {"reward": {"installed_reward:compute": 1, "local_reward:compute": 1}}
    assert find_import_directories(settings) == {str(tmp_path / "local_reward")}
