"""The warehouse's errors."""


class WarehouseError(Exception):
    """The message names the cause and the remedy, and holds no password."""


class RefusedQueryError(WarehouseError):
    """The database rejected a query. The caller, which knows the query's tables, adds the remedy."""


class TimeLimitError(WarehouseError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The query was stopped at the limit of {seconds:g} s. Filter earlier, or check its joins.")
