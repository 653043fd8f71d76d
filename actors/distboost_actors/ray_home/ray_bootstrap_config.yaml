# This folder is the home of an embedded Ray. At every start, Ray's head asks cloud metadata addresses who hosts it,
# even with usage reports off, unless it finds a file of this name in its home.
{}
