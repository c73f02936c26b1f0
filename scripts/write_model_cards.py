"""Train the LSTM and the GPT on the Sepsis log, with discovered rules and default settings, and keep their cards.

HF_LTL_DATA=/path/to/data python scripts/write_model_cards.py
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

from hf_ltl.errors import InputError
from hf_ltl.modeling import LTLModel
from hf_ltl.storage.card import render_card
from hf_ltl.workflows.train import train
from hf_ltl.writing import write_text

CREDIT = """
## Data

The Sepsis Cases event log is by F. Mannhardt (2016), at 4TU.ResearchData. This project distributes neither the log
nor these weights. To train them: `hf-ltl train sepsis.xes.gz --rules discover --model {preset} --output-dir out`.
"""


def write_cards(log: str | Path, output_directory: Path, **settings: Any) -> None:
    """Train each preset on `log` with the `train` keywords in `settings`, and write its card to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for preset in ("lstm", "gpt"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_directory = Path(temporary_directory, preset)
            train(log, model_directory, "discover", preset, progress=True, **settings)
            model = LTLModel.from_pretrained(model_directory)
            card = render_card(model, model.manifest, log_name="the Sepsis log")
        write_text(output_directory / f"sepsis-{preset}.md", card + CREDIT.format(preset=preset))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output-dir", type=Path, default=Path(__file__).parents[1] / "model_cards")
    parser.add_argument("--max-steps", type=int, default=argparse.SUPPRESS, help="for a quick trial")
    settings = vars(parser.parse_args())
    data_directory = os.environ.get("HF_LTL_DATA")
    if not data_directory:
        parser.error("set HF_LTL_DATA to the directory that holds logs/sepsis.xes.gz")
    try:
        write_cards(Path(data_directory, "logs/sepsis.xes.gz"), settings.pop("output_dir"), **settings)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
