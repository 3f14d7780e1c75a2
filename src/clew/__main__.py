from clew.cli.main import main

main(prog_name="clew")
