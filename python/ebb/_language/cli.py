"""`ebb generate` and `ebb chat`. The command hands them over to Python, which has the tokenizers."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ebb import _ebb
from ebb._commands import printable, run_as_command
from ebb._language.generation import Settings
from ebb._language.model import LanguageModel, load_language_model
from ebb._types import Error

_WRONG_USAGE = 2
_EXAMPLES = {
    "generate": [
        'ebb generate model.gguf "The tide"',
        'ebb generate model.gguf "The tide" --temperature 0.8 --top-p 0.95 --seed 1 --stop .',
    ],
    "chat": ["ebb chat model.gguf", 'ebb chat model.gguf --system "Be brief." --context 4096 --memory 1GiB'],
}
_WHEN_FULL = "start again with less text, or raise --context or --memory if you set one"
_ENDINGS = {"max_tokens": "; stopped at --max-tokens", "context_full": f"; the context is full: {_WHEN_FULL}"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_WRONG_USAGE, f"error: {printable(message)}\nRun `{self.prog} --help` for the usage.\n")


def _number(kind: type, is_allowed: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if is_allowed(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, found {text!r}")

    return parse


def _whole(least: int, bits: int) -> Callable[[str], Any]:
    return _number(int, lambda n: least <= n < 2**bits, f"a whole number from {least} to {2**bits - 1}")


def _size(text: str) -> int:
    try:
        return _ebb._parse_bytes(text)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _filled(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("expected a value, found an empty one")
    return text


def _variable(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, found {text!r}")
    try:
        # As text, Python's False would count as true.
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError):
        return name, value


def _parser(command: str) -> _Parser:
    is_chat = command == "chat"
    parser = _Parser(
        prog=f"ebb {command}",
        description="Talk with a language model, a line at a time" if is_chat else "Continue a text",
        usage=f"%(prog)s [OPTIONS] MODEL{'' if is_chat else ' PROMPT'}",
        epilog="\n  ".join(["Examples:", *_EXAMPLES[command]]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        type=_filled,
        help="A GGUF file, a folder, or OWNER/NAME[:FILE.gguf] on the hub",
    )
    add("--adapter", metavar="FOLDER", type=_filled, help="A LoRA adapter, from ebb train or PEFT")
    if is_chat:
        add("--system", metavar="TEXT", type=_filled, help="A system message")
        add(
            "--variable",
            metavar="NAME=VALUE",
            type=_variable,
            action="append",
            help="JSON or text for the chat template, such as enable_thinking=false; may be repeated",
        )
    else:
        add("prompt", metavar="PROMPT", help="The text, or - for standard input")
    default = "until the reply ends" if is_chat else Settings.max_tokens
    add("--max-tokens", metavar="N", type=_whole(1, 63), help=f"By default {default}")
    not_negative = _number(float, lambda x: 0 <= x < math.inf, "a number that is not negative")
    positive = _number(float, lambda x: 0 < x < math.inf, "a positive number")
    share = _number(float, lambda x: 0 <= x <= 1, "a number from 0 to 1")
    add("--temperature", metavar="X", type=not_negative, help="By default 0, which takes the likeliest token")
    add("--top-k", metavar="N", type=_whole(0, 63), help="Draw from so many of the likeliest tokens")
    add("--top-p", metavar="X", type=share, help="Draw from the likeliest tokens that have this probability")
    add(
        "--min-p", metavar="X", type=share, help="Draw from tokens this many times as likely as the likeliest"
    )
    add("--repetition-penalty", metavar="X", type=positive, help="Above 1, discourages tokens that occurred")
    add("--seed", metavar="N", type=_whole(0, 64), help="Makes the draws repeat")
    add("--stop", metavar="TEXT", type=_filled, action="append", help="End before this; may be repeated")
    add("--threads", metavar="N", type=_whole(1, 31), help="By default, as many as there are usable CPUs")
    add("--context", metavar="N", type=_whole(1, 63), help="The most tokens; by default the model's own")
    add("--memory", metavar="SIZE", type=_size, help="Refuse a job that needs more than this, such as 512MiB")
    return parser


def _settings(flags: argparse.Namespace, max_tokens: int) -> Settings:
    given = {name: getattr(flags, name, None) for name in Settings.__dataclass_fields__}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    chosen.setdefault("max_tokens", max_tokens)
    return Settings(**chosen, variables=dict(getattr(flags, "variable", None) or []))


def _rate(tokens: int, timed_tokens: int, seconds: float) -> str:
    return f"{tokens} token{'' if tokens == 1 else 's'}" + (
        f", {timed_tokens / seconds:.1f}/s" if timed_tokens and seconds else ""
    )


def _show(model: LanguageModel, prompt: Any, settings: Settings, goes_on_after_ctrl_c: bool = False) -> str:
    """Prints the continuation as it comes, and then the rates. Returns it."""
    generation, pieces = model._start([prompt], settings), []
    try:
        for _, piece in generation.pieces():
            pieces.append(piece)
            print(printable(piece), end="", flush=True)
    except KeyboardInterrupt:
        if not goes_on_after_ctrl_c:
            raise
    finally:
        print(flush=True)
    stats = generation.native.stats()
    reused = f", after {stats['reused_tokens']} from the cache" if stats["reused_tokens"] else ""
    read = _rate(stats["prompt_tokens"], stats["prompt_tokens"], stats["prompt_seconds"]) + reused
    # The first token comes with the prompt, so it is not timed.
    made = _rate(generation.emitted, stats["generated_tokens"], stats["generation_seconds"])
    print(
        f"prompt: {read}; generated: {made}{_ENDINGS.get(generation.native.finish(0), '')}", file=sys.stderr
    )
    return "".join(pieces)


def _turns() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _chat(model: LanguageModel, flags: argparse.Namespace) -> None:
    model._tokenizer.template()  # Fails, if it must, before anyone has typed.
    settings = _settings(flags, model.context)
    messages = [{"role": "system", "content": flags.system}] if flags.system else []
    for turn in _turns():
        messages.append({"role": "user", "content": turn})
        if (length := len(model._encode(messages, settings.variables, must_fit=True))) >= model.context:
            raise Error(f"the chat's {length} tokens fill the context of {model.context}: {_WHEN_FULL}")
        reply = _show(model, messages, settings, goes_on_after_ctrl_c=sys.stdin.isatty())
        messages.append({"role": "assistant", "content": reply})


def _run(command: str, flags: argparse.Namespace) -> None:
    model = load_language_model(flags.model, flags.threads, flags.context, flags.memory, flags.adapter)
    if command == "chat":
        _chat(model, flags)
    else:
        prompt = sys.stdin.read() if flags.prompt == "-" else flags.prompt
        _show(model, prompt, _settings(flags, Settings.max_tokens))


def main(words: list[str]) -> int:
    if not words or words[0] not in _EXAMPLES:
        _Parser(prog="ebb").error("expected the command generate or chat")
    flags = _parser(words[0]).parse_intermixed_args(words[1:])
    return run_as_command(lambda: _run(words[0], flags))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
