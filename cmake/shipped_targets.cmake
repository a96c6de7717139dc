# The library carries the files of targets/, so that it needs no installed data.
strop_embed_files(src/targets/target.cc shipped_targets.inc STEM targets/*.target)
