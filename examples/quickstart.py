"""Label a few reviews with a small model that runs on this machine. No key is needed.

The first run downloads the model (0.7 GB). A second run reuses the stored answers.
"""

import pandas as pd

import nbagents

# Made-up data, written for this example.
reviews = pd.DataFrame(
    {
        "review": [
            "These headphones sound wonderful.",
            "The soup was cold and the bread was stale.",
            "A superb laptop, and the battery lasts all day.",
            "My new phone stopped charging after a week.",
            "Best pizza I have had in years!",
            "The steak was tough and far too salty.",
        ]
    }
)

labelled = reviews.agents.map(
    "Classify the sentiment and the topic of this review.\n\nReview: {review}",
    output_schema={"sentiment": ["positive", "negative"], "topic": ["electronics", "food"]},
    model=nbagents.LocalModel("HuggingFaceTB/SmolLM2-360M-Instruct"),
)

print(labelled[["review", "sentiment", "topic"]].to_string())
