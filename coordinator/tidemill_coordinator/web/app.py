"""The Starlette application: the route table, and the mapping of exceptions to HTTP responses."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from tidemill_coordinator.services.jobs_api import JobNotFoundError, JobsApi
from tidemill_coordinator.store import Store
from tidemill_coordinator.web.auth import Authenticator
from tidemill_coordinator.web.cluster_routes import ClusterRoutes
from tidemill_coordinator.web.console_routes import ConsoleRoutes
from tidemill_coordinator.web.content_routes import ContentRoutes
from tidemill_coordinator.web.file_routes import FileRoutes
from tidemill_coordinator.web.job_routes import JobRoutes
from tidemill_coordinator.web.middleware import AuthMiddleware
from tidemill_coordinator.web.session_routes import SessionRoutes
from tidemill_core.errors import StorageError, TidemillError

STATIC_DIRECTORY = Path(__file__).parent / "static"


def make_app(authenticator: Authenticator, jobs: JobsApi, store: Store) -> ASGIApp:
    routes = [
        Route("/", _get_index_page),
        Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
        *SessionRoutes(authenticator).get_routes(),
        *ClusterRoutes(jobs).get_routes(),
        *JobRoutes(jobs).get_routes(),
        *FileRoutes(jobs, store).get_routes(),
        *ContentRoutes(store).get_routes(),
        *ConsoleRoutes(jobs, store).get_routes(),
    ]
    handlers = dict.fromkeys((HTTPException, TidemillError, ClientDisconnect), _handle_error)
    return AuthMiddleware(Starlette(routes=routes, exception_handlers=handlers), authenticator)


async def _get_index_page(request: Request) -> Response:
    return FileResponse(STATIC_DIRECTORY / "index.html")


async def _handle_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case JobNotFoundError():
            status = 404
        case StorageError():
            status = 502
        case _:
            status = 400
    return JSONResponse({"error": str(error)}, status)
