"""A search page and a read-only JSON API over one index."""

from verosim.extras import require_extra

with require_extra("serve", "serving an index"):
    import fastapi_offline  # noqa: F401  (it provides the Swagger UI assets)

    from verosim.server.app import create_app

__all__ = ["create_app"]
