"""Learn the gridworld."""

from typing import Any

from memorylab import cli


def preset(kind: str, task: Any) -> dict[str, Any]:
    return {}


def main() -> None:
    cli.main("gridworld")


if __name__ == "__main__":
    main()
