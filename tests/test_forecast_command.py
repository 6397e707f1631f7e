"""`ntdeap forecast`, from a file to a forecast."""

import io
from pathlib import Path

import holidays
import numpy as np
import pandas as pd
import pytest

from ntdeap.cli import main


@pytest.fixture
def shop(tmp_path, monkeypatch):
    random, days = np.random.default_rng(0), np.arange(90)
    frame = pd.DataFrame(
        {"day": pd.date_range("2024", periods=90), "price": random.uniform(1, 2, 90).round(2)}
    )
    frame["sold"] = 100.5 + days + 20 * (days % 7 == 5) - 10 * frame["price"]
    monkeypatch.chdir(tmp_path)
    frame[:80].to_csv("shop.csv", index=False)
    return frame


@pytest.fixture
def forecast(capsys):
    def run(line, status=0):
        budget = [] if "--model" in line else ["--generations", "3", "--jobs", "1"]
        assert main(["forecast", *line.split(), *budget]) == status
        output, report = capsys.readouterr()
        return pd.read_csv(io.StringIO(output)) if output else None, report

    return run


def test_forecast_save_and_continue(shop, forecast):
    table, report = forecast("shop.csv --column sold --horizon 10 --save m.json --plot p.svg")
    assert list(table) == ["day", "forecast", "lower", "upper"]
    assert list(table["day"]) == list(shop["day"][80:].astype(str))
    np.testing.assert_allclose(table["forecast"], shop["sold"][80:], atol=12)
    assert (table["lower"] < table["forecast"]).all() and (table["forecast"] < table["upper"]).all()
    assert "sold[t-7]" in report and "seasonal naive" in report and "<svg" in Path("p.svg").read_text()
    assert forecast("shop.csv --model m.json")[0].equals(table)
    shop.to_csv("later.csv", index=False)
    forecast("later.csv --model m.json --horizon 2 --out next.csv")
    assert list(pd.read_csv("next.csv")["day"]) == ["2024-03-31", "2024-04-01"]
    assert main(["export", "m.json", "--to", "c"]) == main(["show", "m.json"]) == 0


def test_a_spreadsheets_file_newest_first_gives_the_same_forecast(shop, forecast):
    text = shop[79::-1].to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    Path("sheet.csv").write_text(f"Sales;;\n;;\n{text}")
    table, report = forecast("sheet.csv --column SOLD")
    assert table.equals(forecast("shop.csv --column sold")[0]) and "sorted the rows" in report


def test_rows_without_a_target_hold_the_inputs_future(shop, forecast):
    shop.assign(sold=shop["sold"][:80]).to_csv("plan.csv", index=False)
    table, _ = forecast("plan.csv --column sold --input price --horizon 10")
    np.testing.assert_allclose(table["forecast"], shop["sold"][80:], atol=0.5)


def test_groups_and_several_columns(shop, forecast):
    pd.concat([shop.assign(shop="=A1"), shop[:60].assign(shop="North", sold=shop["sold"] / 2)]).to_csv(
        "all.csv", index=False
    )
    table, _ = forecast("all.csv --column sold --column price --group shop --horizon 2 --lags 1,7,8")
    assert list(table)[:4] == ["shop", "day", "forecast_sold", "forecast_price"]
    assert table.iloc[::2, :2].to_numpy().tolist() == [["'=A1", "2024-03-31"], ["North", "2024-03-01"]]
    assert "--group" in forecast("all.csv --column sold", 1)[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--column"),
        ("--column sols", "did you mean 'sold'"),
        ("--column day", "is not a number"),
        ("--column sold --input sold", "given twice"),
        ("--column sold --input price --horizon 4", "needs 4 future values of the outside input 'price'"),
        ("--column sold --horizon 0", "--horizon"),
        ("--column sold --level 95", "level"),
        ("--column sold --lags 80", "a lag of 80"),
        ("--column sold --time price", "same time"),
        ("--column sold --plot a.doc", "must end in"),
        ("--column sold --out shop.csv", "would replace"),
        ("--model m.json --lags 3", "--lags does not apply"),
        ("--model shop.csv", "not a model file"),
    ],
)
def test_a_fault_gets_one_line(shop, forecast, options, cause):
    table, report = forecast(f"shop.csv {options}", 1)
    assert table is None and cause in report and report.count("\n") == 1


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (range(30, 0, -1), "counts down"),
        ([f"Week {k}" for k in range(30, 0, -1)], "counts down"),
        (pd.date_range("2020", periods=30, freq="MS").strftime("%b")[::-1], "counts down"),
        (["2024 (est.)", *map(str, range(2023, 1994, -1))], "is not a number"),
    ],
)
def test_rows_that_may_run_backwards_are_not_taken_in_their_order(shop, forecast, labels, cause):
    name = "label" if cause == "counts down" else "crop year"
    pd.DataFrame({name: labels, "sold": shop["sold"][:30]}).to_csv("back.csv", index=False)
    assert cause in forecast("back.csv --column sold", 1)[1]
    assert len(forecast("back.csv --column sold --no-time")[0]) == 10


def test_a_spreadsheets_day_numbers_and_a_column_of_remarks(shop, forecast):
    days = (pd.date_range("2020", periods=30, freq="MS") - pd.Timestamp("1899-12-30")).days
    pd.DataFrame({"Month": days, "sold": shop["sold"][:30], "remark": "checked"}).to_csv("a.csv", index=False)
    assert forecast("a.csv")[0]["Month"][0] == "2022-07-01"


def test_a_workbook_with_one_series_needs_no_column(shop, forecast):
    shop[["day", "sold"]].to_excel("shop.xlsx", index=False)
    shop[["day", "sold"]].to_csv("shop.csv", index=False)
    pd.testing.assert_frame_equal(forecast("shop.xlsx")[0], forecast("shop.csv")[0])


def test_predict_points_a_forecaster_to_forecast(shop, forecast, capsys):
    forecast("shop.csv --column sold --save m.json")
    assert main(["predict", "m.json", "shop.csv"]) == 1 and "forecast --model" in capsys.readouterr().err


def test_many_sentinels_are_missing_values(shop, forecast):
    for name, mark in ("blank.csv", np.nan), ("marked.csv", -9999):
        shop.assign(sold=shop.sold.mask(shop.index % 9 == 4, mark)).to_csv(name, index=False)
    assert forecast("marked.csv --column sold")[0].equals(forecast("blank.csv --column sold")[0])


def test_the_default_horizon_ends_with_the_inputs_future(shop, forecast):
    shop.assign(sold=shop.sold[:-3]).to_csv("shop.csv", index=False)
    table, _ = forecast("shop.csv --column sold --input price")
    np.testing.assert_allclose(table["forecast"], shop.sold[-3:], atol=3)


def test_labels_that_are_not_read_put_the_order_in_doubt(shop, forecast):
    def write(labels):
        pd.DataFrame({"label": labels, "sold": np.arange(30.0, 0, -1)}).to_csv("a.csv", index=False)

    write([f"Release {k}" for k in range(30, 0, -1)])
    assert "'label' counts down" in forecast("a.csv", 1)[1]
    assert forecast("a.csv --time label")[0].iloc[0, :2].tolist() == pytest.approx([31, 31])
    write([f"{['zima', 'jesień', 'lato', 'wiosna'][k % 4]} {2023 - k // 4}" for k in range(30)])
    assert "'label' counts down" in forecast("a.csv", 1)[1]
    write(["zima", "jesień", "lato", "wiosna", "zima"] * 6)
    assert "'label' does not read as times" in forecast("a.csv")[1]


def test_an_input_may_be_yes_or_no(shop, forecast):
    offer = shop.price > 1.7
    sold = 50 + 30.0 * offer
    plan = shop.assign(offer=offer.map({True: "Yes", False: "no"}), sold=sold[:-5])
    plan.to_csv("plan.csv", index=False)
    table, _ = forecast("plan.csv --column sold --input offer")
    np.testing.assert_allclose(table["forecast"], sold[-5:], atol=0.1)


def test_holidays_are_an_option_that_the_saved_model_keeps(shop, forecast):
    days = pd.date_range("2022-01-10", "2023-11-20")
    closed = days.isin(pd.to_datetime(list(holidays.country_holidays("US", years=[2022, 2023]))))
    sold = 90 - 50 * closed + np.random.default_rng(0).normal(0, 1, len(days))
    pd.DataFrame({"day": days, "sold": sold}).to_csv("a.csv", index=False)
    table, report = forecast("a.csv --holidays US --horizon 4 --save m.json")
    np.testing.assert_allclose(table["forecast"], [90, 90, 40, 90], atol=3)  # Thanksgiving
    assert "calendar[t]" in report and forecast("a.csv --model m.json")[0].equals(table)
    assert "no holidays are known" in forecast("a.csv --holidays Atlantis", 1)[1]
    assert "need a code like US, and dates" in forecast("a.csv --column sold --no-time --holidays US", 1)[1]
