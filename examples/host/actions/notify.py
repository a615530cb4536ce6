import json
from datetime import UTC, datetime
from pathlib import Path

LOG = Path(__file__).parents[1] / "outbox" / "notices.jsonl"


def run(text: str, channel: str = "general") -> dict[str, str]:
    """Leave a notice in outbox/notices.jsonl."""
    notice = {"at": datetime.now(UTC).isoformat("T", "seconds"), "channel": channel, "text": text}
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("a") as log:
        log.write(json.dumps(notice) + "\n")
    return notice
