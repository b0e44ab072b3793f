"""The connector's logger. It is a child of vLLM's, as no other reaches a server's log."""

import logging

log = logging.getLogger("vllm.xlane")
