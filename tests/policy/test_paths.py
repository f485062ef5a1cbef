"""Argument paths, apart from any policy."""

import pytest

from callmend.policy.paths import EACH, Misfit, parse, without


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("path", ("path",)),
        ("request.user_id", ("request", "user_id")),
        ("files[].path", ("files", EACH, "path")),
        ("grid[][]", ("grid", EACH, EACH)),
        ("[].email", (EACH, "email")),
        ("filter[status]", ("filter[status]",)),
        (".hidden", (".hidden",)),
    ],
)
def test_a_path_reads_as_it_is_written(text, steps):
    assert parse(text).steps == steps
    assert str(parse(text)) == text


@pytest.mark.parametrize(
    ("text", "arguments", "values"),
    [
        ("a", {}, [None]),
        ("a.b", {"a": {"b": 1}}, [1]),
        ("a.b", {"a": None}, [None]),
        ("a.b", {"a.b": 1}, [1]),
        ("a.b", {"a.b": 1, "a": {"b": 2}}, [1, 2]),
        ("a[].b", {"a": [{"b": 1}, {}, {"b": 3}]}, [1, None, 3]),
        ("a[].b", {"a": []}, [None]),
        ("a[]", {"a": [1, 2]}, [1, 2]),
    ],
)
def test_values(text, arguments, values):
    assert parse(text).values(arguments) == values


@pytest.mark.parametrize("value", ["text", {"b": {"c": 1}}, [{"b": {"c": 1}}, "text"], [{"b": []}], 0])
def test_a_value_of_another_shape_is_not_taken_for_an_absent_one(value):
    with pytest.raises(Misfit):
        parse("a[].b.c").values({"a": value})


def test_without_leaves_the_original_alone():
    arguments = {"user": 1, "files": [{"owner": 1, "path": "a"}, "text"]}
    assert without(arguments, {"user", "files[].owner"}) == {"files": [{"path": "a"}, "text"]}
    assert arguments["files"][0]["owner"] == 1
