"""The examples of the documentation."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def examples(page, language, heading=None):
    """With a heading, only those above the first heading and those under that one."""
    opening, *sections = (CHECKOUT / "docs" / page).read_text().split("\n## ")
    text = opening + "".join(each for each in sections if heading in (None, each.partition("\n")[0]))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
