"""The Python stage that turns a language model's text into tokens and back. A call takes a list of jobs."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox
import tokenizers

Job = dict[str, Any]

UNFINISHED = "\ufffd"  # what a part of a character decodes as


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def read_template(settings: Job) -> jinja2.Template | None:
    file = Path("chat_template.jinja")
    source = file.read_text(encoding="utf-8") if file.exists() else settings.get("chat_template")
    if isinstance(source, list):
        source = {each["name"]: each["template"] for each in source}.get("default")
    if not source:
        return None
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(
        raise_exception=refuse, strftime_now=lambda form: datetime.now().strftime(form)
    )
    # This block only marks the assistant's part, for training.
    source = re.sub(r"(\{%-?\s*)generation(?=\s*-?%\})", r"\1if true", source)
    return environment.from_string(re.sub(r"(\{%-?\s*)endgeneration", r"\1endif", source))


class Text:
    inputs = {"jobs": ("BYTES", [1])}
    outputs = {"replies": ("BYTES", [1])}

    def __init__(self) -> None:
        written = json.loads(Path("tokenizer.json").read_text(encoding="utf-8"))
        tokenizer: Any = tokenizers.Tokenizer.from_str(
            json.dumps(written | {"padding": None, "truncation": None})
        )
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0

        file = Path("tokenizer_config.json")
        settings = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
        self.template = read_template(settings)
        self.special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def __call__(self, jobs: Any) -> Job:
        return {"replies": [json.dumps([self.reply_to(job) for job in json.loads(jobs[0])])]}

    def reply_to(self, job: Job) -> Job:
        if "tokens" in job:
            return self.decode(job["tokens"], job["known"], job["ends"])
        if "text" in job:
            return {"tokens": self.encode(job["text"], special=True)}
        if self.template is None:
            return {"error": "the model has no chat template; ask it to complete a prompt instead"}
        try:
            text = self.template.render(
                messages=job["messages"], add_generation_prompt=True, **self.special_tokens
            )
        except Exception as error:
            return {"error": f"the model's chat template refuses these messages: {error}"}
        return {"tokens": self.encode(text, special=False)}

    def encode(self, text: str, special: bool) -> list[int]:
        return [int(token) for token in self.tokenizer.encode(text, add_special_tokens=special).ids]

    def decode(self, tokens: list[int], known: int, ends: bool) -> Job:
        """Gives the text that each token after the known ones adds, and where the next job should begin.

        A token's text depends on the one before it, and a character may span several. So some tokens that
        have been told stay as context, and an unfinished character waits for its rest.
        """
        start, pieces = 0, []
        told = self.tokenizer.decode(tokens[:known], skip_special_tokens=True)
        for end in range(known + 1, len(tokens) + 1):
            text = self.tokenizer.decode(tokens[start:end], skip_special_tokens=True)
            if (len(text) <= len(told) or text.endswith(UNFINISHED)) and not (ends and end == len(tokens)):
                pieces.append("")
                continue
            pieces.append(text[len(told) :])
            start, known = known, end
            told = self.tokenizer.decode(tokens[start:known], skip_special_tokens=True)
        return {"pieces": pieces, "start": start, "known": known}
