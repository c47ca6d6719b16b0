# The --metrics address of every tierlog-export.
- targets: []
