"""The rule of time, and times as people write them."""

import copy

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.graph.store import Store
from tests.shops import DESCRIPTION, TIMES, day, scrambled_after, shop_tables, write_linked
from tests.tables import features

HOUR = pd.Timedelta(hours=1)


def described(**changes):
    description = copy.deepcopy(DESCRIPTION)
    for name, keys in changes.items():
        if isinstance(keys, dict):
            (description if name == "task" else description["tables"])[name].update(keys)
        else:
            description[name] = keys
    return description


def summaries(folder, tables, description=DESCRIPTION):
    file = write_linked(folder, tables, description)
    return pd.DataFrame(features(Store(inl_scale.import_graph("linked", folder / "store", tables=file))))


def with_times(tables, change, only=TIMES):
    return {
        name: table.assign(**{TIMES[name]: change(table[TIMES[name]])}) if name in only else table
        for name, table in tables.items()
    }


def with_clocks(seed=0):
    return with_times(shop_tables(seed), lambda times: times + 5 * HOUR)


def with_dates_in_cells(seed):
    tables = shop_tables(seed)
    random = np.random.default_rng(seed)
    payments = tables["payments"]
    payments["settled"] = payments.paid + pd.to_timedelta(random.integers(40, size=len(payments)), "D")
    tables["accounts"]["closed"] = day(random.integers(-50, 300, len(tables["accounts"])))
    tables["task"]["as_of"] += 9 * HOUR
    return tables


@pytest.mark.parametrize("seed", range(4))
def test_nothing_later_than_a_rows_time_changes_its_prediction(tmp_path, seed):
    tables = with_dates_in_cells(seed)
    settings = [{"method": "trees"}, {"method": "erm", "epochs": 2, "hidden": 8}][seed % 2]
    model = inl_scale.train(write_linked(tmp_path / "all", tables), tmp_path / "run", quiet=True, **settings).model
    now = day(100 + 20 * seed) + 9 * HOUR
    yesterday = now - 24 * HOUR  # all that is dated today may be later than now

    changed = scrambled_after(tables, yesterday, np.random.default_rng(seed))
    changed["task"] = tables["task"].assign(label=tables["task"].label ^ (tables["task"].as_of >= now))
    for name, column in (("payments", "settled"), ("accounts", "closed")):
        dates = changed[name][column]
        changed[name][column] = dates.where(dates <= yesterday, (dates + 900 * HOUR).where(dates.index % 2 == 0))
    assert (tables["accounts"].opened != now.floor("D")).all()  # or it would be seen, being asked about

    before, after = (
        model.predict(write_linked(tmp_path / name, own))["p_1"].to_numpy()
        for name, own in (("a", tables), ("b", changed))
    )
    is_earlier = tables["task"].as_of <= now
    np.testing.assert_allclose(before[is_earlier], after[is_earlier], atol=1e-6)
    assert np.abs(before - after)[~is_earlier].max() > 1e-3


def test_a_date_counts_by_its_age_and_one_known_in_advance_is_seen_early(tmp_path):
    tables = with_dates_in_cells(0)
    task = tables["task"].merge(tables["accounts"], on="account", how="left")
    age = ((task.as_of - task.closed) / (24 * HOUR) - 1).where(task.opened <= task.as_of)
    found = summaries(tmp_path / "a", tables)
    np.testing.assert_allclose(found["accounts.closed: age"], age.where(age >= 0), atol=1e-4)
    in_advance = summaries(tmp_path / "b", tables, described(accounts={"known_in_advance": ["closed"]}))
    np.testing.assert_allclose(in_advance["accounts.closed: age"], age, atol=1e-4)

    row = task.iloc[201]
    payments = tables["payments"]
    settled = payments[(payments.payer == row.account) & (payments.settled + 24 * HOUR <= row.as_of)]
    assert found["payments.settled: count so far"][201] == pytest.approx(np.log1p(len(settled)))
    ages = (row.as_of - settled.settled) / (24 * HOUR) - 1
    assert found["payments.settled age: mean so far"][201] == pytest.approx(ages.mean(), abs=1e-3)


def test_an_entity_is_seen_on_the_day_that_it_is_asked_about_and_a_month_only_at_its_end(tmp_path):
    tables = shop_tables()
    tables["accounts"]["opened"] = day(40)
    assert summaries(tmp_path / "day", tables)["accounts.limit"].notna().all()
    by_month = with_times(shop_tables(), lambda times: times.dt.strftime("%Y-%m"), ["payments"])
    counts = np.expm1(summaries(tmp_path / "month", by_month)["payments: count so far"])
    assert counts[1] == pytest.approx(len(tables["payments"].query("payer == 'a1' and paid < '2024-02-01'")))


@pytest.mark.parametrize(
    "form",
    ["%d/%m/%Y %H:%M", "%m/%d/%y %H:%M", "%Y%m%d%H%M%S", "%d%b%y:%H:%M:%S", "%Y-%m-%d-%H.%M.%S", "%a %b %e %T %Y"],
)
def test_other_spellings_give_the_same_summaries(tmp_path, form):
    respelt = with_times(with_clocks(), lambda times: times.dt.strftime(form))
    pd.testing.assert_frame_equal(summaries(tmp_path / "a", respelt), summaries(tmp_path / "b", with_clocks()))


def test_zones_are_reconciled_or_refused(tmp_path):
    in_utc = with_times(with_clocks(), lambda times: (times - 9 * HOUR).dt.tz_localize("UTC"), ["payments"])
    with pytest.raises(inl_scale.InputError, match="payments.csv.*time zone.*timezone: UTC"):
        summaries(tmp_path / "mixed", in_utc)
    found = summaries(tmp_path / "told", in_utc, described(timezone="Asia/Tokyo"))
    pd.testing.assert_frame_equal(found, summaries(tmp_path / "plain", with_clocks()))


def test_units_are_reconciled_or_refused(tmp_path):
    seconds = with_times(with_clocks(), lambda times: (times - pd.Timestamp(0)) // pd.Timedelta(seconds=1))
    description = described(task={"known_after": 20 * 86_400})
    in_microseconds = with_times(seconds, lambda times: 10**6 * times, ["task"])
    found = summaries(tmp_path / "us", in_microseconds, described(task={"known_after": 20 * 86_400 * 10**6}))
    pd.testing.assert_frame_equal(found, summaries(tmp_path / "seconds", seconds, description), check_exact=True)
    in_milliseconds = with_times(seconds, lambda times: 1000 * times, ["payments", "shops"])
    expected = summaries(tmp_path / "s", seconds, description)
    pd.testing.assert_frame_equal(summaries(tmp_path / "ms", in_milliseconds, description), expected)
    with pytest.raises(inl_scale.InputError, match="payments.csv.*one unit"):
        summaries(tmp_path / "days", with_times(seconds, lambda times: times // 86_400, ["payments"]), description)


@pytest.mark.parametrize("forms", [("%F %T", "%d/%m/%Y %T", "%d/%m/%Y %T"), ("%m/%d/%Y %T", "%F %T", "%m/%d/%Y %T")])
def test_the_parts_of_a_table_may_spell_their_times_differently(tmp_path, forms):
    tables = with_clocks()
    payments = tables.pop("payments")
    is_ambiguous = payments.paid.dt.day <= 12
    parts = payments[is_ambiguous][::2], payments[is_ambiguous][1::2], payments[~is_ambiguous]
    (tmp_path / "parts" / "payments").mkdir(parents=True)
    for number, (part, form) in enumerate(zip(parts, forms)):
        part.to_csv(tmp_path / "parts" / "payments" / f"{number}.csv", index=False, date_format=form)
    description = described(payments={"file": "payments"})
    expected = summaries(tmp_path / "whole", with_clocks())
    pd.testing.assert_frame_equal(summaries(tmp_path / "parts", tables, description), expected)
    for number, form in enumerate(("%d/%m/%Y %T", "%m/%d/%Y %T")):
        parts[2][number::2].to_csv(tmp_path / "parts" / "payments" / f"{number + 2}.csv", index=False, date_format=form)
    with pytest.raises(inl_scale.InputError, match="ambiguous"):
        summaries(tmp_path / "parts", tables, description)


def test_a_row_with_no_time_of_its_own_takes_that_of_the_row_it_belongs_to(tmp_path):
    tables = shop_tables()
    tables["refunds"]["asked"] = tables["payments"].paid[tables["refunds"].payment].to_numpy()
    expected = summaries(tmp_path / "dated", tables)
    description = described(refunds={"ignore": ["asked"]})
    del description["tables"]["refunds"]["time"]
    pd.testing.assert_frame_equal(summaries(tmp_path / "undated", tables, description), expected)


def test_a_row_with_no_time_is_never_seen(tmp_path, caplog):
    tables = shop_tables()
    expected = summaries(tmp_path / "without", tables | {"refunds": tables["refunds"][5:]})
    tables["refunds"].loc[:4, "asked"] = pd.NaT
    pd.testing.assert_frame_equal(summaries(tmp_path / "with", tables), expected)
    assert "no time (5) are never seen" in caplog.text


@pytest.mark.parametrize(
    ("table", "column", "values", "words"),
    [
        ("payments", "paid", lambda times: (times + HOUR).dt.strftime("%H:%M"), "times of day"),
        ("payments", "paid", lambda times: times.dt.strftime("%y/%m/%d"), "ambiguous"),
        ("accounts", "opened", lambda times: times + 9000 * HOUR, "before its time in 'opened'"),
        ("task", "as_of", lambda times: times.mask(times.index == 3, pd.Timestamp("2204-02-10")), "row 5.*2204"),
    ],
)
def test_times_that_cannot_be_right_are_refused(tmp_path, table, column, values, words):
    tables = shop_tables()
    tables[table][column] = values(tables[table][column])
    with pytest.raises(inl_scale.InputError, match=words):
        summaries(tmp_path, tables)


def test_mistakes_in_the_file_and_the_task(tmp_path, cli):
    tables = shop_tables()
    cli("info", write_linked(tmp_path / "a", tables, described(task={"known_after": "P1M"}))).refused("known_after")
    cli("info", write_linked(tmp_path / "b", tables, described(refunds={"links": {}}))).refused("'refunds'", "links:")
    file = write_linked(tmp_path / "c", tables)
    run = inl_scale.train(file, tmp_path / "run", method="linear", quiet=True).path
    file.write_text(file.read_text() + "  time: as_of\n")
    cli("info", file).refused("line", "'time' is given twice")

    ignoring = write_linked(tmp_path / "d", tables, described(payments={"ignore": ["amount"]}))
    cli("evaluate", run, ignoring).refused("'amount'", "ignore")
    unlabelled = write_linked(tmp_path / "e", tables | {"task": tables["task"].drop(columns="label")})
    cli("predict", run, unlabelled, "--out", tmp_path / "p.csv").refused("earlier labels")
    doubled = tables | {"task": pd.concat([tables["task"], tables["task"][:50]])}
    pd.testing.assert_frame_equal(summaries(tmp_path / "f", doubled), summaries(tmp_path / "g", tables))
