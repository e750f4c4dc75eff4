"""Where the tile instructions of the back end `vpto` differ from those of the C++ library."""
