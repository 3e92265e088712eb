"""The summaries, against pandas on tables that are cut for each task row."""

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.graph.store import Store
from tests.shops import cut_at, shop_tables, write_linked
from tests.tables import features


@pytest.fixture(scope="module", params=[1 << 23, 600], ids=["at once", "in batches"])
def summaries(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("summaries")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inl_scale.apps.relational.importing.summaries._CELLS_AT_ONCE", request.param)
        patch.setattr("inl_scale.apps.relational.importing.table._ROWS_AT_ONCE", request.param // 2)
        store = inl_scale.import_graph("linked", folder / "store", tables=write_linked(folder, shop_tables()))
    return pd.DataFrame(features(Store(store)))


def slowly(tables, row):
    task = tables["task"]
    account, now = task.account[row], task.as_of[row]
    yesterday = now - pd.Timedelta(days=1)  # these tables are dated by the day
    seen = cut_at(tables, yesterday)
    accounts = seen["accounts"].set_index("account")
    if account not in accounts.index:
        return {"accounts.limit": np.nan, "payments: count so far": 0}
    paid = seen["payments"].query("payer == @account").sort_values("paid", kind="stable")
    recent = paid[paid.paid > yesterday - pd.Timedelta(days=80)]
    at_open_shops = recent.merge(seen["shops"], on="shop").query("opened <= paid")
    friend = accounts.friend[account]
    allowed = {"train": ["train"], "valid": ["train", "valid"]}.get(task.split[row], list(task.split))
    labels = task[(task.account == account) & (task.as_of <= now - pd.Timedelta(days=20)) & task.split.isin(allowed)]
    return {
        "accounts.limit": accounts.limit[account],
        "accounts: age": (yesterday - accounts.opened[account]).days,
        "accounts.home.size": seen["regions"].set_index("region")["size"][accounts.home[account]],
        "accounts.friend.limit": accounts.limit.get(friend, np.nan),
        "payments: count so far": np.log1p(len(paid)),
        "payments: count in 80d": np.log1p(len(recent)),
        "payments: age of the last": (yesterday - paid.paid.max()).days,
        "payments.amount: mean in 80d": recent.amount.mean(),
        "payments.amount: last": paid.amount.iloc[-1],
        "payments.channel=cash: mean so far": (paid.channel == "cash").mean(),
        "payments.shop.stars: mean in 80d": at_open_shops.stars.mean(),
        "payments > refunds.share: mean so far": seen["refunds"][
            seen["refunds"].payment.isin(paid.payment)
        ].share.mean(),
        "accounts.home > accounts.limit: mean so far": accounts[accounts.home == accounts.home[account]].limit.mean(),
        "earlier labels: count so far": np.log1p(len(labels[labels.as_of >= accounts.opened[account]])),
    }


@pytest.mark.parametrize("row", range(0, 360, 10))
def test_each_is_what_the_cut_tables_give(summaries, row):
    expected = slowly(shop_tables(), row + row // 10 % 3)
    assert summaries.loc[row + row // 10 % 3, list(expected)].to_dict() == pytest.approx(
        expected, nan_ok=True, rel=1e-4, abs=1e-5
    )
