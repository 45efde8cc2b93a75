"""Tasks in which one call's result feeds the next. They and their answers are model-written."""

from tuichat import ToolError, tool

CUSTOMERS = {"Ann Lee": 17, "Bob Ortiz": 42, "Chen Wu": 63, "Dara Khan": 88}
LATEST = {17: 5101, 42: 5230, 63: 5377, 88: 5419}
ORDERS = {
    5101: {"product": "kettle", "status": "shipped", "parcel": "PX-204"},
    5230: {"product": "lamp", "status": "cancelled", "parcel": "PX-377"},
    5377: {"product": "blanket", "status": "delayed", "parcel": "PX-518"},
    5419: {"product": "toaster", "status": "delivered", "parcel": "PX-961"},
}
PARCELS = {"PX-204": "Leeds", "PX-377": "Ghent", "PX-518": "Porto", "PX-961": "Turin"}
PRICES = {"kettle": 34, "lamp": 59, "blanket": 27, "toaster": 46}


def _found(table, key):
    if key not in table:
        raise ToolError(f"Not found: {key}")
    return table[key]


@tool(read_only=True)
def find_customer(name: str) -> dict:
    """Gets a customer's id from their full name."""
    return {"customer_id": _found(CUSTOMERS, name)}


@tool(read_only=True)
def latest_order(customer_id: int) -> dict:
    """Gets the id of a customer's latest order."""
    return {"order_id": _found(LATEST, customer_id)}


@tool(read_only=True)
def get_order(order_id: int) -> dict:
    """Gets an order's product, status and parcel code."""
    return _found(ORDERS, order_id)


@tool(read_only=True)
def track_parcel(parcel: str) -> dict:
    """Gets the city where a parcel is now, from its code."""
    return {"city": _found(PARCELS, parcel)}


@tool(read_only=True)
def get_price(product: str) -> dict:
    """Gets a product's price."""
    return {"euros": _found(PRICES, product)}


TOOLS = (find_customer, latest_order, get_order, track_parcel, get_price)


def errands() -> list[tuple[str, str]]:
    """Each request, with a word that a right reply holds. Each names its two or three steps, which
    a model of 350M does not work out for itself in either form."""
    asked = []
    for name, customer in CUSTOMERS.items():
        number = LATEST[customer]
        order = ORDERS[number]
        price, city = str(PRICES[order["product"]]), PARCELS[order["parcel"]]
        asked += [
            (f"Find the customer {name}, then get the id of their latest order.", str(number)),
            (f"Get order {number}, then track its parcel. Which city is it in?", city),
            (f"Get order {number}, then get the price of its product.", price),
            (f"Get the latest order of customer {customer}, then get that order's status.", order["status"]),
            (f"Find {name}, then their latest order, then which product is in it.", order["product"]),
        ]
    return asked
