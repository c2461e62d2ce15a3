"""What `make handout` writes: the chapters without their solutions, for a class."""

import json
import re
from pathlib import Path

from mgmo_nb.core.files import read_json, write_lines
from mgmo_nb.core.messages import MgmoError


# The folder stands beside `nbs/`, so that links to other pages lead there.
def write_handout(notebooks: Path, folder: Path) -> list[Path]:
    "Copy the chapters to a new folder. A folder that exists may hold answers, so that is an error."
    if folder.exists():
        raise MgmoError(f"{folder} exists, and may hold somebody's answers. Move it away first.")
    chapters = sorted(notebooks.glob("[0-9][0-9]_*.ipynb"))
    for path in chapters:
        chapter = read_json(path)
        chapter["cells"] = [cell for cell in chapter["cells"] if not "".join(cell["source"]).startswith("#| solution")]
        for cell in chapter["cells"]:
            cell["source"] = [re.sub(r"\]\((?=\w+/[\w/]+\.ipynb)", "](../nbs/", line) for line in cell["source"]]
        write_lines(folder / path.name, [json.dumps(chapter, indent=1, ensure_ascii=False)])
    return [folder / path.name for path in chapters]
