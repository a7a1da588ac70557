"""Score an agent of this service on a folder of cases, with the model that ONCEWARD_MODEL names."""

import argparse

from dotenv import load_dotenv
from scoring import analytics, incidents, trial

AGENTS = {
    "analytics": analytics,
    "incidents": incidents,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="agent", required=True)
    for name, module in AGENTS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        trial.add_arguments(command)
    arguments = parser.parse_args()
    load_dotenv(".env", encoding="utf-8-sig")
    AGENTS[arguments.agent].score(arguments)


if __name__ == "__main__":
    main()
