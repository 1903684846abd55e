"""A manager, written with the OpenAI Agents SDK, hands each ticket to a specialist.

It needs the agents-sdk extra and OPENAI_API_KEY. No traces are uploaded.
"""

import pandas as pd
from agents import Agent, function_tool

import nbagents

# Made-up data, written for this example.
tickets = pd.DataFrame(
    {
        "order": ["A-17", "B-40", "C-02"],
        "body": [
            "I think you charged my card twice.",
            "My parcel has not arrived. Where is it?",
            "Do you have a shop in Leeds?",
        ],
    }
)
CHARGES = {"A-17": [59.0, 59.0], "B-40": [24.5], "C-02": [12.0]}
PARCELS = {"A-17": "delivered", "B-40": "held at customs", "C-02": "delivered"}


@function_tool
def charges(order: str) -> list[float]:
    """Return the amounts that were charged for an order."""
    return CHARGES.get(order, [])


@function_tool
def track(order: str) -> str:
    """Return where an order's parcel is."""
    return PARCELS.get(order, "unknown order")


billing = Agent(
    name="billing",
    handoff_description="Payments and refunds.",
    instructions="Look up the order's charges, then answer the customer.",
    tools=[charges],
)
shipping = Agent(
    name="shipping",
    handoff_description="Late or lost parcels.",
    instructions="Track the order, then answer the customer.",
    tools=[track],
)
manager = Agent(
    name="manager",
    instructions="Hand the ticket to the right specialist. If none fits, answer it yourself.",
    handoffs=[billing, shipping],
)

out = tickets.agents.map(
    "Order {order}: {body}",
    output_schema={"reply": str, "needs_a_person": bool},
    id_column="order",
    backend=nbagents.AgentsSDK(manager),
)
print(out[["order", "reply", "needs_a_person"]].to_string())

for order in tickets.order:
    for event in out.agents.job.transcript(order):
        if event["kind"] == "handoff":
            print(f"{order}: {event['source']} handed off to {event['target']}")
