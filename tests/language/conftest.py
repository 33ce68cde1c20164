import copy
import shutil
from functools import cache

import pytest

import ebb
from reciting_model import write_reciter


@pytest.fixture(scope="session")
def saved_decoder(tmp_path_factory):
    """Gives the model of `small_decoders` with some name, and the folder that it is saved in."""
    import small_decoders  # Slow, and some tests do without it.

    @cache
    def save(name):
        model, folder = small_decoders.build(name), tmp_path_factory.mktemp(name)
        model.save_pretrained(folder)
        return model, folder

    return save


@pytest.fixture(scope="session")
def exports(saved_decoder, tmp_path_factory):
    from exported_folders import export_decoder  # Slow, and some tests do without it.

    return cache(lambda name: export_decoder(name, tmp_path_factory.mktemp(name), saved_decoder))


@pytest.fixture
def exported(exports, tmp_path):
    """A model of `transformers`, its folder and its ONNX file, all of which a test may change."""

    def copies(name):
        model, source = exports(name)
        folder = shutil.copytree(source, tmp_path / "model")
        return copy.deepcopy(model), folder, folder / "model.onnx"

    return copies


@pytest.fixture
def reciter_file(tmp_path):
    return write_reciter(tmp_path / "model.gguf")


@pytest.fixture
def reciter(tmp_path):
    """Loads what `write_reciter` writes."""
    return lambda *script, **options: ebb.load_language_model(
        write_reciter(tmp_path / "model.gguf", *script, **options)
    )


@pytest.fixture
def job(tmp_path):
    """The words of a command that trains on these rows, or on the usual chats."""
    from chat_jobs import write_rows  # Slow, and some tests do without it.

    def words(model, *flags, rows=None, output="out"):
        data = write_rows(tmp_path / "data.jsonl", rows)
        return ["train", model, "--data", data, "--output", tmp_path / output, "--json", *flags]

    return words
