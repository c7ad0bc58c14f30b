"""A CNN trained on synthetic images, tried on real radar echoes: figure 14 of Braca et al.

The recording is not the paper's own, and the boxes around its vessels are model-labelled. It is a
Navico HALO X-band capture of the Wadden Sea by Kees Verruijt, from MarineYachtRadar/mayara-server
(``demo/samples/halo_and_0183.pcap``). Open water is almost blank in it, so synthetic clutter is
added, as in the paper. Every probability is over that clutter, with the echoes held as recorded.
"""
