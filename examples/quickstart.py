"""Label a few reviews with a small model that runs on this machine. No key is needed.

The first run downloads the model (0.7 GB). A second run reuses the stored answers.
"""

import pandas as pd

import nbagents

# Made-up data, written for this example.
reviews = pd.DataFrame(
    {
        "review": [
            "These headphones sound wonderful. I love them.",
            "Terrible soup, cold and tasteless.",
            "An excellent laptop, and I am very happy with it.",
            "This awful phone broke after one day.",
            "Best pizza I have had in years!",
            "The worst hotel ever: dirty rooms and rude staff.",
            "A beautiful film with a brilliant cast.",
            "A boring book and a waste of money.",
            "Friendly service and delicious coffee.",
            "I hate this chair. It is horribly uncomfortable.",
        ]
    }
)

labelled = reviews.agents.map(
    "Classify the sentiment of this review.\n\nReview: {review}",
    output_schema={"sentiment": ["positive", "negative"]},
    model=nbagents.LocalModel("HuggingFaceTB/SmolLM2-360M-Instruct"),
)

print(labelled[["review", "sentiment"]].to_string())
