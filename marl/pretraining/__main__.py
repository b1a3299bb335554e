"""The command `python -m marl_traffic.pretraining`."""

import argparse
import logging
from collections.abc import Sequence

from marl_traffic.algorithms.errors import DivergenceError
from marl_traffic.config import make_config, parse_assignments, validate_settings
from marl_traffic.envs.errors import InputError, SimulationError
from marl_traffic.pretraining.settings import CurriculumSettings


def main(argv: Sequence[str] | None = None) -> None:
    """Run pretraining. Invalid input exits with 2, and a failure during training with 1."""
    parser = argparse.ArgumentParser(
        prog="python -m marl_traffic.pretraining", description="Train one policy on many generated towns."
    )
    parser.add_argument("towns", nargs="*", help="ranges such as district:1-500; replace the config's scenario")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new directory for the policy and the logs")
    parser.add_argument("--config", default="pretraining", metavar="FILE", help="default: the bundled pretraining")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a config key or a curriculum setting"
    )
    arguments = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")

    from marl_traffic.pretraining.run import pretrain  # imports torch, which --help does not need

    try:
        settings = parse_assignments(arguments.set)
        curriculum_values = {key: settings.pop(key) for key in CurriculumSettings.model_fields if key in settings}
        if arguments.towns:
            settings["scenario"] = arguments.towns
        curriculum = validate_settings(CurriculumSettings, curriculum_values)
        pretrain(make_config(arguments.config, **settings), curriculum, arguments.out)
    except InputError as error:
        parser.exit(2, f"{error}\n")
    except (DivergenceError, SimulationError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
