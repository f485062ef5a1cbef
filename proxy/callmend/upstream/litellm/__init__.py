"""Any provider that LiteLLM knows, behind any of the three APIs. Imported only when an upstream asks for it."""

import os

# LiteLLM reads these as it is imported. Without them it fetches price lists and tokenizers, and loads any `.env`.
os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")

from callmend.upstream.litellm.upstream import LiteLlmUpstream

__all__ = ["LiteLlmUpstream"]
