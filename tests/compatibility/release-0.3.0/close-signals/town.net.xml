<?xml version="1.0" encoding="UTF-8"?>

<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/net_file.xsd">

    <location netOffset="150.00,150.00" convBoundary="0.00,0.00,335.00,300.00" origBoundary="-150.00,-150.00,185.00,150.00" projParameter="!"/>

    <edge id=":A_0" function="internal">
        <lane id=":A_0_0" index="0" speed="6.51" length="9.03" shape="145.20,160.40 144.85,157.95 143.80,156.20 142.05,155.15 139.60,154.80"/>
    </edge>
    <edge id=":A_1" function="internal">
        <lane id=":A_1_0" index="0" speed="13.89" length="20.80" shape="145.20,160.40 145.20,139.60"/>
        <lane id=":A_1_1" index="1" speed="13.89" length="20.80" shape="148.40,160.40 148.40,139.60"/>
    </edge>
    <edge id=":A_3" function="internal">
        <lane id=":A_3_0" index="0" speed="9.26" length="5.01" shape="148.40,160.40 149.11,155.44"/>
    </edge>
    <edge id=":A_14" function="internal">
        <lane id=":A_14_0" index="0" speed="9.26" length="14.34" shape="149.11,155.44 149.15,155.15 151.40,151.40 155.15,149.15 160.40,148.40"/>
    </edge>
    <edge id=":A_4" function="internal">
        <lane id=":A_4_0" index="0" speed="13.89" length="20.80" shape="160.40,154.80 139.60,154.80"/>
    </edge>
    <edge id=":A_5" function="internal">
        <lane id=":A_5_0" index="0" speed="9.26" length="5.01" shape="160.40,151.60 155.44,150.89"/>
    </edge>
    <edge id=":A_15" function="internal">
        <lane id=":A_15_0" index="0" speed="9.26" length="14.34" shape="155.44,150.89 155.15,150.85 151.40,148.60 149.15,144.85 148.40,139.60"/>
    </edge>
    <edge id=":A_6" function="internal">
        <lane id=":A_6_0" index="0" speed="6.51" length="9.03" shape="154.80,139.60 155.15,142.05 156.20,143.80 157.95,144.85 160.40,145.20"/>
    </edge>
    <edge id=":A_7" function="internal">
        <lane id=":A_7_0" index="0" speed="13.89" length="20.80" shape="154.80,139.60 154.80,160.40"/>
        <lane id=":A_7_1" index="1" speed="13.89" length="20.80" shape="151.60,139.60 151.60,160.40"/>
    </edge>
    <edge id=":A_9" function="internal">
        <lane id=":A_9_0" index="0" speed="9.26" length="5.01" shape="151.60,139.60 150.89,144.56"/>
    </edge>
    <edge id=":A_16" function="internal">
        <lane id=":A_16_0" index="0" speed="9.26" length="14.34" shape="150.89,144.56 150.85,144.85 148.60,148.60 144.85,150.85 139.60,151.60"/>
    </edge>
    <edge id=":A_10" function="internal">
        <lane id=":A_10_0" index="0" speed="6.51" length="9.03" shape="139.60,145.20 142.05,144.85 143.80,143.80 144.85,142.05 145.20,139.60"/>
    </edge>
    <edge id=":A_11" function="internal">
        <lane id=":A_11_0" index="0" speed="13.89" length="20.80" shape="139.60,145.20 160.40,145.20"/>
        <lane id=":A_11_1" index="1" speed="13.89" length="20.80" shape="139.60,148.40 160.40,148.40"/>
    </edge>
    <edge id=":A_13" function="internal">
        <lane id=":A_13_0" index="0" speed="9.26" length="10.42" shape="139.60,148.40 144.85,149.15 148.60,151.40 148.98,152.04"/>
    </edge>
    <edge id=":A_17" function="internal">
        <lane id=":A_17_0" index="0" speed="9.26" length="8.93" shape="148.98,152.04 150.85,155.15 151.60,160.40"/>
    </edge>
    <edge id=":B_0" function="internal">
        <lane id=":B_0_0" index="0" speed="6.51" length="9.03" shape="180.20,160.40 179.85,157.95 178.80,156.20 177.05,155.15 174.60,154.80"/>
    </edge>
    <edge id=":B_1" function="internal">
        <lane id=":B_1_0" index="0" speed="13.89" length="20.80" shape="180.20,160.40 180.20,139.60"/>
        <lane id=":B_1_1" index="1" speed="13.89" length="20.80" shape="183.40,160.40 183.40,139.60"/>
    </edge>
    <edge id=":B_3" function="internal">
        <lane id=":B_3_0" index="0" speed="9.26" length="5.01" shape="183.40,160.40 184.11,155.44"/>
    </edge>
    <edge id=":B_14" function="internal">
        <lane id=":B_14_0" index="0" speed="9.26" length="14.34" shape="184.11,155.44 184.15,155.15 186.40,151.40 190.15,149.15 195.40,148.40"/>
    </edge>
    <edge id=":B_4" function="internal">
        <lane id=":B_4_0" index="0" speed="6.51" length="9.03" shape="195.40,154.80 192.95,155.15 191.20,156.20 190.15,157.95 189.80,160.40"/>
    </edge>
    <edge id=":B_5" function="internal">
        <lane id=":B_5_0" index="0" speed="13.89" length="20.80" shape="195.40,154.80 174.60,154.80"/>
        <lane id=":B_5_1" index="1" speed="13.89" length="20.80" shape="195.40,151.60 174.60,151.60"/>
    </edge>
    <edge id=":B_7" function="internal">
        <lane id=":B_7_0" index="0" speed="9.26" length="10.42" shape="195.40,151.60 190.15,150.85 186.40,148.60 186.02,147.96"/>
    </edge>
    <edge id=":B_15" function="internal">
        <lane id=":B_15_0" index="0" speed="9.26" length="8.93" shape="186.02,147.96 184.15,144.85 183.40,139.60"/>
    </edge>
    <edge id=":B_8" function="internal">
        <lane id=":B_8_0" index="0" speed="6.51" length="9.03" shape="189.80,139.60 190.15,142.05 191.20,143.80 192.95,144.85 195.40,145.20"/>
    </edge>
    <edge id=":B_9" function="internal">
        <lane id=":B_9_0" index="0" speed="13.89" length="20.80" shape="189.80,139.60 189.80,160.40"/>
        <lane id=":B_9_1" index="1" speed="13.89" length="20.80" shape="186.60,139.60 186.60,160.40"/>
    </edge>
    <edge id=":B_11" function="internal">
        <lane id=":B_11_0" index="0" speed="9.26" length="5.01" shape="186.60,139.60 185.89,144.56"/>
    </edge>
    <edge id=":B_16" function="internal">
        <lane id=":B_16_0" index="0" speed="9.26" length="14.34" shape="185.89,144.56 185.85,144.85 183.60,148.60 179.85,150.85 174.60,151.60"/>
    </edge>
    <edge id=":B_12" function="internal">
        <lane id=":B_12_0" index="0" speed="13.89" length="20.80" shape="174.60,145.20 195.40,145.20"/>
    </edge>
    <edge id=":B_13" function="internal">
        <lane id=":B_13_0" index="0" speed="9.26" length="5.01" shape="174.60,148.40 179.56,149.11"/>
    </edge>
    <edge id=":B_17" function="internal">
        <lane id=":B_17_0" index="0" speed="9.26" length="14.34" shape="179.56,149.11 179.85,149.15 183.60,151.40 185.85,155.15 186.60,160.40"/>
    </edge>

    <edge id="AB" from="A" to="B" priority="-1">
        <lane id="AB_0" index="0" speed="13.89" length="14.20" shape="160.40,145.20 174.60,145.20"/>
        <lane id="AB_1" index="1" speed="13.89" length="14.20" shape="160.40,148.40 174.60,148.40"/>
    </edge>
    <edge id="AN" from="A" to="N" priority="-1">
        <lane id="AN_0" index="0" speed="13.89" length="139.60" shape="154.80,160.40 154.80,300.00"/>
        <lane id="AN_1" index="1" speed="13.89" length="139.60" shape="151.60,160.40 151.60,300.00"/>
    </edge>
    <edge id="AS" from="A" to="S" priority="-1">
        <lane id="AS_0" index="0" speed="13.89" length="139.60" shape="145.20,139.60 145.20,0.00"/>
        <lane id="AS_1" index="1" speed="13.89" length="139.60" shape="148.40,139.60 148.40,0.00"/>
    </edge>
    <edge id="AW" from="A" to="W" priority="-1">
        <lane id="AW_0" index="0" speed="13.89" length="139.60" shape="139.60,154.80 0.00,154.80"/>
        <lane id="AW_1" index="1" speed="13.89" length="139.60" shape="139.60,151.60 0.00,151.60"/>
    </edge>
    <edge id="BA" from="B" to="A" priority="-1">
        <lane id="BA_0" index="0" speed="13.89" length="14.20" shape="174.60,154.80 160.40,154.80"/>
        <lane id="BA_1" index="1" speed="13.89" length="14.20" shape="174.60,151.60 160.40,151.60"/>
    </edge>
    <edge id="BE" from="B" to="E" priority="-1">
        <lane id="BE_0" index="0" speed="13.89" length="139.60" shape="195.40,145.20 335.00,145.20"/>
        <lane id="BE_1" index="1" speed="13.89" length="139.60" shape="195.40,148.40 335.00,148.40"/>
    </edge>
    <edge id="BM" from="B" to="M" priority="-1">
        <lane id="BM_0" index="0" speed="13.89" length="139.60" shape="189.80,160.40 189.80,300.00"/>
        <lane id="BM_1" index="1" speed="13.89" length="139.60" shape="186.60,160.40 186.60,300.00"/>
    </edge>
    <edge id="BR" from="B" to="R" priority="-1">
        <lane id="BR_0" index="0" speed="13.89" length="139.60" shape="180.20,139.60 180.20,0.00"/>
        <lane id="BR_1" index="1" speed="13.89" length="139.60" shape="183.40,139.60 183.40,0.00"/>
    </edge>
    <edge id="EB" from="E" to="B" priority="-1">
        <lane id="EB_0" index="0" speed="13.89" length="139.60" shape="335.00,154.80 195.40,154.80"/>
        <lane id="EB_1" index="1" speed="13.89" length="139.60" shape="335.00,151.60 195.40,151.60"/>
    </edge>
    <edge id="MB" from="M" to="B" priority="-1">
        <lane id="MB_0" index="0" speed="13.89" length="139.60" shape="180.20,300.00 180.20,160.40"/>
        <lane id="MB_1" index="1" speed="13.89" length="139.60" shape="183.40,300.00 183.40,160.40"/>
    </edge>
    <edge id="NA" from="N" to="A" priority="-1">
        <lane id="NA_0" index="0" speed="13.89" length="139.60" shape="145.20,300.00 145.20,160.40"/>
        <lane id="NA_1" index="1" speed="13.89" length="139.60" shape="148.40,300.00 148.40,160.40"/>
    </edge>
    <edge id="RB" from="R" to="B" priority="-1">
        <lane id="RB_0" index="0" speed="13.89" length="139.60" shape="189.80,0.00 189.80,139.60"/>
        <lane id="RB_1" index="1" speed="13.89" length="139.60" shape="186.60,0.00 186.60,139.60"/>
    </edge>
    <edge id="SA" from="S" to="A" priority="-1">
        <lane id="SA_0" index="0" speed="13.89" length="139.60" shape="154.80,0.00 154.80,139.60"/>
        <lane id="SA_1" index="1" speed="13.89" length="139.60" shape="151.60,0.00 151.60,139.60"/>
    </edge>
    <edge id="WA" from="W" to="A" priority="-1">
        <lane id="WA_0" index="0" speed="13.89" length="139.60" shape="0.00,145.20 139.60,145.20"/>
        <lane id="WA_1" index="1" speed="13.89" length="139.60" shape="0.00,148.40 139.60,148.40"/>
    </edge>

    <tlLogic id="A" type="static" programID="0" offset="0">
        <phase duration="38" state="GGGgrrGGGgrrrr"/>
        <phase duration="3"  state="yyyyrryyyyrrrr"/>
        <phase duration="37" state="rrrrGgrrrrGGGg"/>
        <phase duration="3"  state="rrrrygrrrryyyg"/>
        <phase duration="6"  state="rrrrrGrrrrrrrG"/>
        <phase duration="3"  state="rrrrryrrrrrrry"/>
    </tlLogic>
    <tlLogic id="B" type="static" programID="0" offset="0">
        <phase duration="38" state="GGGgrrrrGGGgrr"/>
        <phase duration="3"  state="yyyyrrrryyyyrr"/>
        <phase duration="37" state="rrrrGGGgrrrrGg"/>
        <phase duration="3"  state="rrrryyygrrrryg"/>
        <phase duration="6"  state="rrrrrrrGrrrrrG"/>
        <phase duration="3"  state="rrrrrrryrrrrry"/>
    </tlLogic>

    <junction id="A" type="traffic_light" x="150.00" y="150.00" incLanes="NA_0 NA_1 BA_0 BA_1 SA_0 SA_1 WA_0 WA_1" intLanes=":A_0_0 :A_1_0 :A_1_1 :A_14_0 :A_4_0 :A_15_0 :A_6_0 :A_7_0 :A_7_1 :A_16_0 :A_10_0 :A_11_0 :A_11_1 :A_17_0" shape="143.60,160.40 156.40,160.40 156.84,158.18 157.40,157.40 158.18,156.84 159.18,156.51 160.40,156.40 160.40,143.60 158.18,143.16 157.40,142.60 156.84,141.82 156.51,140.82 156.40,139.60 143.60,139.60 143.16,141.82 142.60,142.60 141.82,143.16 140.82,143.49 139.60,143.60 139.60,156.40 141.82,156.84 142.60,157.40 143.16,158.18 143.49,159.18">
        <request index="0"  response="00000000000000" foes="00000000010000" cont="0"/>
        <request index="1"  response="10000000000000" foes="11111000110000" cont="0"/>
        <request index="2"  response="10000000100000" foes="11111000110000" cont="0"/>
        <request index="3"  response="10000110100000" foes="11100110110000" cont="1"/>
        <request index="4"  response="00000110001111" foes="10000110001111" cont="0"/>
        <request index="5"  response="01101110001110" foes="01101110001110" cont="1"/>
        <request index="6"  response="00000000000000" foes="01100000000000" cont="0"/>
        <request index="7"  response="00000000100000" foes="11100000111000" cont="0"/>
        <request index="8"  response="10000000100000" foes="11100000111000" cont="0"/>
        <request index="9"  response="10000000100110" foes="11100000100110" cont="1"/>
        <request index="10" response="00000000000110" foes="00000000000110" cont="0"/>
        <request index="11" response="00001111001110" foes="00001111101110" cont="0"/>
        <request index="12" response="00001111001110" foes="00001111101110" cont="0"/>
        <request index="13" response="00001110011110" foes="00001110011110" cont="1"/>
    </junction>
    <junction id="B" type="traffic_light" x="185.00" y="150.00" incLanes="MB_0 MB_1 EB_0 EB_1 RB_0 RB_1 AB_0 AB_1" intLanes=":B_0_0 :B_1_0 :B_1_1 :B_14_0 :B_4_0 :B_5_0 :B_5_1 :B_15_0 :B_8_0 :B_9_0 :B_9_1 :B_16_0 :B_12_0 :B_17_0" shape="178.60,160.40 191.40,160.40 191.84,158.18 192.40,157.40 193.18,156.84 194.18,156.51 195.40,156.40 195.40,143.60 193.18,143.16 192.40,142.60 191.84,141.82 191.51,140.82 191.40,139.60 178.60,139.60 178.16,141.82 177.60,142.60 176.82,143.16 175.82,143.49 174.60,143.60 174.60,156.40 176.82,156.84 177.60,157.40 178.16,158.18 178.49,159.18">
        <request index="0"  response="00000000000000" foes="00000001100000" cont="0"/>
        <request index="1"  response="10000000000000" foes="11100011100000" cont="0"/>
        <request index="2"  response="10000010000000" foes="11100011100000" cont="0"/>
        <request index="3"  response="10011010000000" foes="10011011100000" cont="1"/>
        <request index="4"  response="00011000000000" foes="00011000000000" cont="0"/>
        <request index="5"  response="00111000001111" foes="10111000001111" cont="0"/>
        <request index="6"  response="00111000001111" foes="10111000001111" cont="0"/>
        <request index="7"  response="01111000001110" foes="01111000001110" cont="1"/>
        <request index="8"  response="00000000000000" foes="01000000000000" cont="0"/>
        <request index="9"  response="00000010000000" foes="11000011111000" cont="0"/>
        <request index="10" response="10000010000000" foes="11000011111000" cont="0"/>
        <request index="11" response="10000010000110" foes="11000011100110" cont="1"/>
        <request index="12" response="00111100000110" foes="00111110000110" cont="0"/>
        <request index="13" response="00111001101110" foes="00111001101110" cont="1"/>
    </junction>
    <junction id="E" type="dead_end" x="335.00" y="150.00" incLanes="BE_0 BE_1" intLanes="" shape="335.00,150.00 335.00,143.60 335.00,150.00"/>
    <junction id="M" type="dead_end" x="185.00" y="300.00" incLanes="BM_0 BM_1" intLanes="" shape="185.00,300.00 191.40,300.00 185.00,300.00"/>
    <junction id="N" type="dead_end" x="150.00" y="300.00" incLanes="AN_0 AN_1" intLanes="" shape="150.00,300.00 156.40,300.00 150.00,300.00"/>
    <junction id="R" type="dead_end" x="185.00" y="0.00" incLanes="BR_0 BR_1" intLanes="" shape="185.00,0.00 178.60,0.00 185.00,0.00"/>
    <junction id="S" type="dead_end" x="150.00" y="0.00" incLanes="AS_0 AS_1" intLanes="" shape="150.00,0.00 143.60,0.00 150.00,0.00"/>
    <junction id="W" type="dead_end" x="0.00" y="150.00" incLanes="AW_0 AW_1" intLanes="" shape="0.00,150.00 0.00,156.40 0.00,150.00"/>

    <junction id=":A_14_0" type="internal" x="149.11" y="155.44" incLanes=":A_3_0 SA_0 SA_1" intLanes=":A_4_0 :A_5_0 :A_6_0 :A_7_0 :A_7_1 :A_11_0 :A_11_1 :A_13_0"/>
    <junction id=":A_15_0" type="internal" x="155.44" y="150.89" incLanes=":A_5_0 WA_0 WA_1" intLanes=":A_1_0 :A_1_1 :A_3_0 :A_7_0 :A_7_1 :A_9_0 :A_10_0 :A_11_0 :A_11_1"/>
    <junction id=":A_16_0" type="internal" x="150.89" y="144.56" incLanes=":A_9_0 NA_0 NA_1" intLanes=":A_0_0 :A_1_0 :A_1_1 :A_4_0 :A_5_0 :A_11_0 :A_11_1 :A_13_0"/>
    <junction id=":A_17_0" type="internal" x="148.98" y="152.04" incLanes=":A_13_0 BA_0" intLanes=":A_1_0 :A_1_1 :A_3_0 :A_4_0 :A_7_0 :A_7_1 :A_9_0"/>
    <junction id=":B_14_0" type="internal" x="184.11" y="155.44" incLanes=":B_3_0 RB_0 RB_1" intLanes=":B_5_0 :B_5_1 :B_7_0 :B_8_0 :B_9_0 :B_9_1 :B_12_0 :B_13_0"/>
    <junction id=":B_15_0" type="internal" x="186.02" y="147.96" incLanes=":B_7_0 AB_0" intLanes=":B_1_0 :B_1_1 :B_3_0 :B_9_0 :B_9_1 :B_11_0 :B_12_0"/>
    <junction id=":B_16_0" type="internal" x="185.89" y="144.56" incLanes=":B_11_0 MB_0 MB_1" intLanes=":B_0_0 :B_1_0 :B_1_1 :B_5_0 :B_5_1 :B_7_0 :B_12_0 :B_13_0"/>
    <junction id=":B_17_0" type="internal" x="179.56" y="149.11" incLanes=":B_13_0 EB_0 EB_1" intLanes=":B_1_0 :B_1_1 :B_3_0 :B_4_0 :B_5_0 :B_5_1 :B_9_0 :B_9_1 :B_11_0"/>

    <connection from="AB" to="BE" fromLane="0" toLane="0" via=":B_12_0" tl="B" linkIndex="12" dir="s" state="o"/>
    <connection from="AB" to="BM" fromLane="1" toLane="1" via=":B_13_0" tl="B" linkIndex="13" dir="l" state="o"/>
    <connection from="BA" to="AW" fromLane="0" toLane="0" via=":A_4_0" tl="A" linkIndex="4" dir="s" state="o"/>
    <connection from="BA" to="AS" fromLane="1" toLane="1" via=":A_5_0" tl="A" linkIndex="5" dir="l" state="o"/>
    <connection from="EB" to="BM" fromLane="0" toLane="0" via=":B_4_0" tl="B" linkIndex="4" dir="r" state="o"/>
    <connection from="EB" to="BA" fromLane="0" toLane="0" via=":B_5_0" tl="B" linkIndex="5" dir="s" state="o"/>
    <connection from="EB" to="BA" fromLane="1" toLane="1" via=":B_5_1" tl="B" linkIndex="6" dir="s" state="o"/>
    <connection from="EB" to="BR" fromLane="1" toLane="1" via=":B_7_0" tl="B" linkIndex="7" dir="l" state="o"/>
    <connection from="MB" to="BA" fromLane="0" toLane="0" via=":B_0_0" tl="B" linkIndex="0" dir="r" state="O"/>
    <connection from="MB" to="BR" fromLane="0" toLane="0" via=":B_1_0" tl="B" linkIndex="1" dir="s" state="O"/>
    <connection from="MB" to="BR" fromLane="1" toLane="1" via=":B_1_1" tl="B" linkIndex="2" dir="s" state="O"/>
    <connection from="MB" to="BE" fromLane="1" toLane="1" via=":B_3_0" tl="B" linkIndex="3" dir="l" state="o"/>
    <connection from="NA" to="AW" fromLane="0" toLane="0" via=":A_0_0" tl="A" linkIndex="0" dir="r" state="O"/>
    <connection from="NA" to="AS" fromLane="0" toLane="0" via=":A_1_0" tl="A" linkIndex="1" dir="s" state="O"/>
    <connection from="NA" to="AS" fromLane="1" toLane="1" via=":A_1_1" tl="A" linkIndex="2" dir="s" state="O"/>
    <connection from="NA" to="AB" fromLane="1" toLane="1" via=":A_3_0" tl="A" linkIndex="3" dir="l" state="o"/>
    <connection from="RB" to="BE" fromLane="0" toLane="0" via=":B_8_0" tl="B" linkIndex="8" dir="r" state="O"/>
    <connection from="RB" to="BM" fromLane="0" toLane="0" via=":B_9_0" tl="B" linkIndex="9" dir="s" state="O"/>
    <connection from="RB" to="BM" fromLane="1" toLane="1" via=":B_9_1" tl="B" linkIndex="10" dir="s" state="O"/>
    <connection from="RB" to="BA" fromLane="1" toLane="1" via=":B_11_0" tl="B" linkIndex="11" dir="l" state="o"/>
    <connection from="SA" to="AB" fromLane="0" toLane="0" via=":A_6_0" tl="A" linkIndex="6" dir="r" state="O"/>
    <connection from="SA" to="AN" fromLane="0" toLane="0" via=":A_7_0" tl="A" linkIndex="7" dir="s" state="O"/>
    <connection from="SA" to="AN" fromLane="1" toLane="1" via=":A_7_1" tl="A" linkIndex="8" dir="s" state="O"/>
    <connection from="SA" to="AW" fromLane="1" toLane="1" via=":A_9_0" tl="A" linkIndex="9" dir="l" state="o"/>
    <connection from="WA" to="AS" fromLane="0" toLane="0" via=":A_10_0" tl="A" linkIndex="10" dir="r" state="o"/>
    <connection from="WA" to="AB" fromLane="0" toLane="0" via=":A_11_0" tl="A" linkIndex="11" dir="s" state="o"/>
    <connection from="WA" to="AB" fromLane="1" toLane="1" via=":A_11_1" tl="A" linkIndex="12" dir="s" state="o"/>
    <connection from="WA" to="AN" fromLane="1" toLane="1" via=":A_13_0" tl="A" linkIndex="13" dir="l" state="o"/>

    <connection from=":A_0" to="AW" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":A_1" to="AS" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":A_1" to="AS" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":A_3" to="AB" fromLane="0" toLane="1" via=":A_14_0" dir="l" state="m"/>
    <connection from=":A_14" to="AB" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":A_4" to="AW" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":A_5" to="AS" fromLane="0" toLane="1" via=":A_15_0" dir="l" state="m"/>
    <connection from=":A_15" to="AS" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":A_6" to="AB" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":A_7" to="AN" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":A_7" to="AN" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":A_9" to="AW" fromLane="0" toLane="1" via=":A_16_0" dir="l" state="m"/>
    <connection from=":A_16" to="AW" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":A_10" to="AS" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":A_11" to="AB" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":A_11" to="AB" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":A_13" to="AN" fromLane="0" toLane="1" via=":A_17_0" dir="l" state="m"/>
    <connection from=":A_17" to="AN" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":B_0" to="BA" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":B_1" to="BR" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":B_1" to="BR" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":B_3" to="BE" fromLane="0" toLane="1" via=":B_14_0" dir="l" state="m"/>
    <connection from=":B_14" to="BE" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":B_4" to="BM" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":B_5" to="BA" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":B_5" to="BA" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":B_7" to="BR" fromLane="0" toLane="1" via=":B_15_0" dir="l" state="m"/>
    <connection from=":B_15" to="BR" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":B_8" to="BE" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":B_9" to="BM" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":B_9" to="BM" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":B_11" to="BA" fromLane="0" toLane="1" via=":B_16_0" dir="l" state="m"/>
    <connection from=":B_16" to="BA" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":B_12" to="BE" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":B_13" to="BM" fromLane="0" toLane="1" via=":B_17_0" dir="l" state="m"/>
    <connection from=":B_17" to="BM" fromLane="0" toLane="1" dir="l" state="M"/>

</net>
