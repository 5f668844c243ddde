"""usage: write_settings.py FOLDER FILE

Gathers what the chat needs to know of a model in one JSON file. Exporters leave it in different places.
"""

import json
import sys
from pathlib import Path
from typing import Any

# Without a limit, a small model that repeats itself would fill the whole context.
LONGEST_REPLY = 512


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def token_text(token: str | dict[str, str] | None) -> str:
    return token["content"] if isinstance(token, dict) else token or ""


def settings(folder: Path) -> dict[str, Any]:
    tokenizer = read(folder / "tokenizer_config.json")
    generation = read(folder / "genai_config.json").get("model", {}) | read(folder / "generation_config.json")

    template = tokenizer.get("chat_template")
    if (folder / "chat_template.jinja").exists():
        template = (folder / "chat_template.jinja").read_text(encoding="utf-8")
    if not isinstance(template, str):
        sys.exit("error: the model has no chat template; choose one that is tuned for instructions")

    ends = generation.get("eos_token_id")
    if ends is None:
        sys.exit("error: the model has no eos_token_id in generation_config.json or genai_config.json")
    return {
        "template": template,
        "bos_token": token_text(tokenizer.get("bos_token")),
        "eos_token": token_text(tokenizer.get("eos_token")),
        "end_ids": ends if isinstance(ends, list) else [ends],
        "longest_reply": generation.get("max_new_tokens") or LONGEST_REPLY,
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(settings(Path(sys.argv[1])), indent=2))
