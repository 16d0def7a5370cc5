"""Records into growing objects: event files by run folder, and consoles by container."""
