// For the floor of the first command: what Node takes to import a package that holds nothing.
