from peewit.cli import program

program()
