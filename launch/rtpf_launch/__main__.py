from rtpf_launch.cli import main

main()
