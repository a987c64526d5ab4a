from towline_services.cli import main

main()
