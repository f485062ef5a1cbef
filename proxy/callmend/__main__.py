"""`python -m callmend`, for where the scripts folder is not on PATH."""

from callmend.cli.main import app

if __name__ == "__main__":
    app(prog_name="callmend")
