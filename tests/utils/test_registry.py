import pytest

from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import Registry


def test_a_users_name_outlives_a_later_built_in():
    table = Registry("backbone", {"gcn": 1, "residual": 2})
    with pytest.raises(InputError, match="register it first"):
        table.as_saved("residual", is_registered=True)
    table.added["residual"] = 3
    assert table["residual"] == table.as_saved("residual", is_registered=True) == 3
    assert table.as_saved("residual", is_registered=False) == 2
