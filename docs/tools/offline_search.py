"""Lets the search work in a site that is opened as files, where a browser neither fetches data nor starts a worker.

The theme then looks for its index in a script. Its own remedy for the worker comes from the network, so here the worker
is started from its text.
"""

import json
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority

SCRIPT = "search/worker_from_text.js"
WORKER = """
if (location.protocol === "file:") {
  const address = URL.createObjectURL(new Blob([%s]));
  window.Worker = class extends Worker {
    constructor() {
      super(address);
    }
  };
}
"""


def on_config(config: MkDocsConfig) -> None:
    config.extra["polyfills"] = [SCRIPT]


@event_priority(-100)  # after the index is written
def on_post_build(config: MkDocsConfig) -> None:
    site = Path(config.site_dir)
    index = (site / "search/search_index.json").read_text("utf-8")
    (site / "search/search_index.js").write_text(f"var __index = {index}", "utf-8")
    (worker,) = site.glob("assets/javascripts/workers/search.*.js")
    (site / SCRIPT).write_text(WORKER % json.dumps(worker.read_text("utf-8")), "utf-8")
