import pytest

from marl_traffic import InputError
from marl_traffic.policies.trust import check_plugins_trusted

NAME = "pettingzoo:module:create_env"


@pytest.mark.parametrize("value", [NAME, [NAME], [[NAME]]])
def test_import_path_is_found_in_every_form_that_validation_accepts(value):
    with pytest.raises(InputError, match=f"pass {NAME} as the scenario"):
        check_plugins_trusted("run", {"scenario": value}, {})
    check_plugins_trusted("run", {"scenario": value}, {"scenario": NAME})
