import pytest

from callmend.core.calls import Repair
from callmend.jsontext import digest, dumps, loads


@pytest.mark.parametrize(
    "text",
    [
        b'{"n":123456789012345678901234567890,"x":0.12345678901234567890123}',
        b'{"a":{"k":1,"k":2}}',
        b'{"a":NaN}',
        b'{"half":"\\ud83d","\\udc00":[1.10]}',
    ],
)
def test_nothing_is_lost_on_the_way_through(text):
    assert dumps(loads(text)) == text


def test_an_object_with_a_repeated_key_is_not_a_dict():
    assert not isinstance(loads(b'{"k":1,"k":2}'), dict)


def test_deep_nesting_is_a_value_error():
    with pytest.raises(ValueError, match="nested too deeply"):
        loads(b"[" * 100_000)


def test_a_lone_surrogate_inside_a_dataclass_is_escaped():
    assert loads(dumps(Repair("rule", before="\ud83d")))["before"] == "\ud83d"


def test_a_digest_ignores_key_order_and_tells_types_apart():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    assert len({digest({"a": value}) for value in (1, "1", True, 1.5)}) == 4
