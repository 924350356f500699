"""`lanewise demo`: a first look at lanewise, which needs no download and no optional package."""
