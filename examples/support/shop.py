"""The shop's side of the two tools. Its orders are in memory, where yours are in a database."""

from typing import Any

from luma.vm.tools.runner import Context

ORDERS: dict[str, list[dict[str, Any]]] = {
    "ann": [
        {"id": 1001, "item": "Kettle", "status": "lost", "paid": 39.9, "refunded": 0},
        {"id": 1002, "item": "Espresso machine", "status": "lost", "paid": 640, "refunded": 0},
    ],
    "bob": [{"id": 2001, "item": "Teapot", "status": "delivered", "paid": 18, "refunded": 0}],
}


def find_order(order: int, ctx: Context) -> dict[str, Any] | None:
    # The customer comes from the context, which the model can neither see nor change.
    return next((row for row in ORDERS.get(ctx.context["user"], []) if row["id"] == order), None)


def refund(order: int, amount: float, ctx: Context) -> dict[str, Any]:
    if (row := find_order(order, ctx)) is None:
        raise LookupError(f"this customer has no order {order}")
    if amount > row["paid"]:
        raise ValueError(f"only {row['paid']} was paid")
    # A payment provider would be given ctx.idempotency_key here.
    row["refunded"] = amount
    return {"order": order, "amount": amount}
