"""What is public stays, and nothing becomes public by accident."""

import ast
import inspect

import pytest

from tools.api import ROOT, headers, package, record


@pytest.fixture(scope="module")
def current():
    return record.current()


def test_no_public_name_has_gone(current):
    assert sorted(record.recorded() - current) == [], "users rely on these, so bring them back"


def test_every_public_name_is_recorded(current):
    assert sorted(current - record.recorded()) == [], "make these private, or run `make api`"


def test_the_reference_is_up_to_date():
    stale = [path for path, text in record.pages().items() if (ROOT / path).read_text() != text]
    assert stale == [], "run `make api`"


@pytest.mark.parametrize("module", package.modules(), ids=lambda module: module.__name__)
def test_helpers_have_an_underscore(module):
    statements = ast.parse(inspect.getsource(module)).body
    defined = {node.name for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined |= {
        target.id
        for node in statements
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    assert {name for name in defined if name[0] != "_"} <= set(package.exports(module))


def test_the_header_reader_finds_what_is_public_and_no_more():
    source = """
    namespace ebb {
    namespace detail { struct Hidden { int x; }; }
    class Box : public Base<int> {
      int unlabelled_;
     public:
      explicit Box(int size = {}) : sizes_{size} { grow({1}); }
      enum class Kind : uint8_t { kA, kB = 2 };
      std::function<void(int a, int b)> hook = {};  ///< A comment; with {braces}.
      bool operator()(int x) const;
      const detail::Hidden& impl() const;
     private:
      void grow(Ints by);
    };
    template <class T> using Boxes = std::vector<T>;
    }
    extern "C" {
    enum { EBB_OK = 0 };
    typedef void (*ebb_callback)(void* context);
    }
    """
    found = headers.names_in(headers.Reader(iter(headers.TOKEN.findall(source))).scope(), "")
    assert set(found) == {
        *(("c++ ebb", name) for name in ["Box", "Boxes"]),
        *(("c++ ebb::Box", name) for name in ["Box", "Kind", "hook", "operator()"]),
        *(("c++ ebb::Box::Kind", name) for name in ["kA", "kB"]),
        *(("c", name) for name in ["EBB_OK", "ebb_callback"]),
    }
