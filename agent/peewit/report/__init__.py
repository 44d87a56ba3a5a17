"""The page that `peewit replay --report` writes."""
