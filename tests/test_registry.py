import pytest

from inl_scale.errors import InputError
from inl_scale.registry import Registry


def test_a_users_name_outlives_a_later_built_in():
    table = Registry("backbone", {"gcn": "first", "residual": "later"})
    saved_before = table.lasting_name("residual")
    with pytest.raises(InputError, match="register it first"):
        table.by_lasting_name("residual")  # as a model of the user's own names it
    table.add("residual", "the user's")
    assert table["residual"] == table.by_lasting_name(table.lasting_name("residual")) == "the user's"
    assert table.by_lasting_name(saved_before) == "later"
