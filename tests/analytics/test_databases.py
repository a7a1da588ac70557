import json
import os

import pytest

from connectors.warehouse import settings
from connectors.warehouse.errors import WarehouseError
from connectors.warehouse.warehouse import open_warehouse

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
WRITES = [
    "DELETE FROM lines",
    "UPDATE lines SET amount = 0 RETURNING *",
    "DROP TABLE lines",
    "CREATE TEMP TABLE copy AS SELECT * FROM lines",
    "SELECT * INTO copy FROM lines",
    "WITH gone AS (DELETE FROM lines RETURNING *) SELECT * FROM gone",
    "SELECT 1; COMMIT; DELETE FROM lines",
    "EXPLAIN SELECT 1; COMMIT; DELETE FROM lines",
    "EXPLAIN ANALYZE DELETE FROM lines",
    "SELECT * FROM lines FOR UPDATE",
    "PRAGMA user_version = 7",
    "VACUUM INTO 'copy.db'",
    "ATTACH 'copy.db' AS copy",
]


def unchecked(sql):
    """Past the parser, straight to the database."""
    return open_warehouse(settings.sources("default", None)).database.read(sql, settings.limits())


def test_both_the_check_and_the_database_alone_refuse_every_write(shop, ask, tmp_path):
    for sql in WRITES:
        with pytest.raises(WarehouseError, match=r"read-only|one statement|cannot be read as"):
            ask("run_sql", sql=sql)
        with pytest.raises(WarehouseError, match="refused the query"):
            unchecked(sql)

    assert ask("run_sql", sql="SELECT count(*), sum(amount) FROM lines")["rows"] == [[3, 35.5]]
    assert not (tmp_path / "copy.db").exists()


def test_postgres_refuses_a_write_inside_a_function(postgres_shop, ask):
    postgres_shop.execute(
        "CREATE FUNCTION tidy() RETURNS int SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM lines RETURNING 1'"
    )

    with pytest.raises(WarehouseError, match="read-only transaction"):
        ask("run_sql", sql="SELECT tidy()")
    with pytest.raises(WarehouseError, match="read-write mode"):
        ask("run_sql", sql="SELECT set_config('transaction_read_only', 'off', true), tidy()")


def test_a_login_that_can_reach_the_servers_files_is_refused(postgres_shop, ask):
    for url in (postgres_shop.owner_url, postgres_shop.login("GRANT pg_read_server_files")):
        os.environ[settings.DATABASE] = url
        with pytest.raises(WarehouseError, match="CREATE ROLE"):
            ask("run_sql", sql="SELECT 1")


def test_a_result_says_at_which_limit_it_was_cut(shop, ask):
    os.environ.update(ONCEWARD_ANALYTICS_MAX_ROWS="3", ONCEWARD_ANALYTICS_MAX_MB="0.001")

    answers = [
        ask("run_sql", sql=sql)
        for sql in ("SELECT * FROM lines", f"{ENDLESS} SELECT i FROM n", f"SELECT '{'x' * 400}' FROM lines")
    ]

    assert [(len(each["rows"]), each["cut"]) for each in answers] == [(3, None), (3, "rows"), (2, "bytes")]


def test_an_endless_query_is_stopped_though_its_dry_run_passes(shop, ask):
    sql = f"{ENDLESS} SELECT count(*) FROM n"
    assert ask("run_sql", sql=sql, dry_run=True)["plan"]
    os.environ["ONCEWARD_ANALYTICS_MAX_SECONDS"] = "0.1"

    with pytest.raises(WarehouseError, match=r"stopped at the limit of 0\.1 s"):
        ask("run_sql", sql=sql)


def test_a_query_cannot_lift_its_own_time_limit(postgres_shop, ask):
    os.environ["ONCEWARD_ANALYTICS_MAX_SECONDS"] = "0.3"
    slow_after_a_while = "pg_sleep(CASE WHEN i > 1000 THEN 600 ELSE 0 END)"

    with pytest.raises(WarehouseError, match="stopped at the limit"):
        ask("run_sql", sql=f"{ENDLESS} SELECT set_config('statement_timeout', '0', false), {slow_after_a_while} FROM n")


def test_ordinary_sql_runs_as_it_is_written(shop, ask):
    def rows(sql):
        return ask("run_sql", sql=sql)["rows"]

    assert rows("-- Who?\nSELECT name FROM Customers WHERE name LIKE '%100%'; -- Done") == [["O'Neil 100%"]]
    assert rows('WITH big AS (SELECT total AS "In all" FROM orders) SELECT max("In all") FROM BIG') == [[30.5]]
    assert len(rows("""SELECT value FROM json_each('{"a": 1, "b": 2}')""")) == 2
    assert ask("run_sql", sql="SELECT id FROM orders WHERE id < 0")["columns"] == ["id"]


def test_postgres_values_keep_their_meaning(postgres_shop, ask):
    sql = "SELECT 'infinity'::date, 123456789012345678.91, 7::numeric, 'NaN'::float, true, ARRAY[1, 2], '\\x00'::bytea"

    assert ask("run_sql", sql=sql)["rows"] == [["infinity", "123456789012345678.91", 7, "nan", True, "{1,2}", "\\x00"]]


def test_unknown_names_are_refused_before_anything_runs(shop, ask):
    with pytest.raises(WarehouseError, match=f"Did you mean {shop.named('orders')}.* The tables are "):
        ask("run_sql", sql="SELECT 1 WHERE 1 IN (SELECT id FROM ordrs)", dry_run=True)
    with pytest.raises(WarehouseError, match="totl"):
        ask("run_sql", sql='SELECT sum("totl") FROM orders', dry_run=True)


@pytest.mark.parametrize(
    "sql", ["-- nothing", "SELECT 1 FROM orders a, lines a", "SELECT " + "(" * 3000, "\0"], ids=len
)
def test_malformed_sql_is_refused_with_a_reason(sqlite_shop, ask, sql):
    with pytest.raises(WarehouseError, match=r"one statement|cannot be read as sqlite SQL|NUL"):
        ask("run_sql", sql=sql)


def test_a_table_is_described_with_its_grain_and_joins(shop, ask):
    lines, orders = shop.named("lines"), shop.named("orders")

    described = ask("describe_table", table="LINES")

    assert described["one_row_for_each"] == ("order_id", "place")
    assert described["joins"] == [f"{lines}.order_id = {orders}.id"]
    assert "amount numeric" in described["columns"]


def test_stored_values_are_looked_up_by_plain_text(shop, ask):
    assert ask("look_up_values", table="lines", column="ITEM")["values"] == [["ink", 2], ["pen", 1]]
    for text in ("o'neil", "%"):
        assert ask("look_up_values", table="customers", column="name", containing=text)["values"] == [
            ["O'Neil 100%", 1]
        ]


def test_each_asker_has_the_rights_of_their_own_login(postgres_shop, ask):
    postgres_shop.execute(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON orders USING (total < 10)"
    )
    logins = {"default/bo": postgres_shop.login("GRANT SELECT ON orders"), "acme/*": postgres_shop.url}
    os.environ[settings.LOGINS] = json.dumps(logins)

    assert ask("run_sql", sql="SELECT id FROM orders", asker="bo")["rows"] == [[2]]
    assert ask("search_tables", query="customers and orders", asker="bo")["searched"] == 1
    assert ask("search_tables", query="customers and orders", asker="bo", tenant="acme")["searched"] == 3
    with pytest.raises(WarehouseError, match="permission denied"):
        ask("run_sql", sql="SELECT query_to_xml('SELECT * FROM lines', true, true, '')", asker="bo")
    with pytest.raises(WarehouseError, match="'default/cy' has no login"):
        ask("run_sql", sql="SELECT 1", asker="cy")


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        (settings.DATABASE, "absent.db", "absent.db cannot be read"),
        (settings.DATABASE, __file__, "not a database"),
        (settings.DATABASE, "mysql://ana:hunter2@127.0.0.1/shop", "SQLite file's path"),
        (settings.DATABASE, "host=127.0.0.1 password=hunter2", "SQLite file's path"),
        (settings.DATABASE, "postgresql://ana:x@hunter2@127.0.0.1/shop", "percent-encoded"),
        (settings.DATABASE, "postgresql://ana:hunter2%zz@127.0.0.1/shop", "percent-encoded"),
        (settings.LOGINS, "ana=hunter2", "must be JSON"),
        (settings.DBT, "absent", "does not exist"),
        ("ONCEWARD_ANALYTICS_MAX_ROWS", "many", "from 1 to"),
    ],
)
def test_a_wrong_setting_is_named_without_its_password(sqlite_shop, ask, name, value, said):
    os.environ[name] = value

    with pytest.raises(WarehouseError, match=said) as refusal:
        ask("run_sql", sql="SELECT 1")

    assert "hunter2" not in str(refusal.value)
