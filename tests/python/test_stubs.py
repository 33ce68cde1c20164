import ast

from tools.write_stubs import STUB, stub


def test_the_stub_is_up_to_date():
    current = ast.dump(ast.parse(STUB.read_text())) == ast.dump(ast.parse(stub()))
    assert current, "run tools/write_stubs.py"
