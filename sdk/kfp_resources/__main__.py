from kfp_resources.cli import main

main(prog_name="kfp-resources")
