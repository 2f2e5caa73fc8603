"""`python -m graphport`"""

from graphport.cli import program

if __name__ == "__main__":
    program()
